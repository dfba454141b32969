package shop;

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.Random;

/**
 * Defines, runs and drops classes for ever. They differ only in a number in their names, and soon
 * take each other's addresses. The number's last digit tells which function here has called one.
 */
public final class Churn extends ClassLoader {
    /** How often each is run. */
    static int calls;

    static final File LATE = new File("late.so");

    /** Once that file is there, it is loaded, and the classes call it. */
    public static boolean isLoaded;

    public static native void detour();

    static void even(Runnable task) {
        for (int i = 0; i < calls; i++) {
            task.run();
        }
    }

    static void odd(Runnable task) {
        for (int i = 0; i < calls; i++) {
            task.run();
        }
    }

    public static void main(String[] arguments) throws Exception {
        calls = Integer.parseInt(arguments[0]);
        byte[] bytes = Churn.class.getResourceAsStream("Made00000000.class").readAllBytes();
        String template = new String(bytes, StandardCharsets.ISO_8859_1);
        Random random = new Random(1);
        int collections = 0;
        System.out.println("ready");
        for (int round = 1; ; round++) {
            int number = 10_000_000 + 2 * round + random.nextInt(2);
            bytes = template.replace("00000000", Integer.toString(number)).getBytes(StandardCharsets.ISO_8859_1);
            Class<?> made = new Churn().defineClass(null, bytes, 0, bytes.length);
            var constructor = made.getDeclaredConstructor();
            constructor.setAccessible(true);
            Runnable task = (Runnable) constructor.newInstance();
            if (number % 2 == 0) {
                even(task);
            } else {
                odd(task);
            }
            if (round % (20_000 / calls) == 0) {
                System.gc();
                if (isLoaded) {
                    System.out.println("collections since: " + ++collections);
                } else if (LATE.exists()) {
                    System.load(LATE.getAbsolutePath());
                    isLoaded = true;
                }
            }
        }
    }
}

final class Made00000000 implements Runnable {
    long state = 1;

    @Override
    public void run() {
        for (int i = 0; i < 1000; i++) {
            state = state * 6364136223846793005L + i;
        }
        if (Churn.isLoaded) {
            Churn.detour();
        }
    }
}
