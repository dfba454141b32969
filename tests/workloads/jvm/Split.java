package shop;

/** Spends 70% of its time below heavy and 30% below light. Tests find lines by their marks. */
public final class Split {
    static long state = 1;

    private Split() {}

    /** A loop that counts would have no safepoint, and so no line. */
    static long spin(long x) {
        do { x ^= x << 13; x ^= x >>> 7; x ^= x << 17; } while ((x & 511) != 0); return x; // @spin
    }

    static final class Shelf {
        private Shelf() {}

        static long inlined(long x) {
            return spin(x); // @inlined
        }
    }

    static void heavy() {
        for (int i = 0; i < 7; i++) {
            state = Shelf.inlined(state); // @heavy
        }
    }

    static void light() {
        for (int i = 0; i < 3; i++) {
            state = spin(state); // @light
        }
    }

    public static void main(String[] arguments) {
        System.out.println("ready");
        while (true) {
            heavy(); // @calls_heavy
            light(); // @calls_light
        }
    }
}
