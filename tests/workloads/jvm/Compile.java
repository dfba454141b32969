package shop;

import java.util.Arrays;
import javax.tools.ToolProvider;

/** Runs javac so many times in one process, as a build server does. The other arguments are its own. */
public final class Compile {
    private Compile() {}

    public static void main(String[] arguments) {
        String[] options = Arrays.copyOfRange(arguments, 1, arguments.length);
        for (long left = Long.parseLong(arguments[0]); left > 0; left--) {
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, options) != 0) {
                System.exit(1);
            }
        }
    }
}
