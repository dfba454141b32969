package shop;

/** Has native code damage what the JVM knows of the callers, each way under a name of its own. */
public final class Damaged {
    private Damaged() {}

    static native void damage(int way);

    static void intact() { damage(0); }

    static void cycle() { damage(1); }

    static void wildMethod() { damage(2); }

    static void wildBytecode() { damage(3); }

    static void longName() { damage(4); }

    static void noise() { damage(5); }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        if (arguments.length > 1) {
            damage(6);
        }
        intact();
        cycle();
        wildMethod();
        wildBytecode();
        longName();
        noise();
    }
}
