package shop;

/** Stays below a compiled frame whose code has been thrown away, because a second class has come. */
public final class Deoptimised {
    static volatile long sum;

    private Deoptimised() {}

    static class Only {
        int value() {
            return 1;
        }
    }

    static final class Other extends Only {
        @Override
        int value() {
            return 2;
        }
    }

    static void stay(boolean forEver) throws Exception {
        if (forEver) {
            Class.forName("shop.Deoptimised$Other").getDeclaredConstructor().newInstance();
            System.out.println("ready");
            spin(); // @stay
        }
    }

    static void spin() {
        while (true) {
            sum++;
        }
    }

    static int inlined(Only only, boolean forEver) throws Exception {
        stay(forEver); // @inlined
        return only.value();
    }

    static int hopeful(Only only, boolean forEver) throws Exception {
        return inlined(only, forEver); // @hopeful
    }

    public static void main(String[] arguments) throws Exception {
        Only only = new Only();
        for (int i = 0; i < 50_000; i++) {
            sum += hopeful(only, false);
        }
        hopeful(only, true); // @main
    }
}
