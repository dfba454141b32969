package shop;

/** Virtual threads that yield at the top of a deep stack, and of a shallow one. */
public final class Virtual {
    static volatile long sum;

    private Virtual() {}

    static void spin() {
        for (int i = 0; i < 20_000; i++) {
            sum++;
        }
    }

    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
        } else {
            Thread.yield();
            spin();
        }
    }

    static void deep() {
        while (true) {
            descend(200);
        }
    }

    static void shallow() {
        while (true) {
            spin();
        }
    }

    public static void main(String[] arguments) throws Exception {
        // By reflection, so that Java 17 compiles it.
        var start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        start.invoke(null, (Runnable) Virtual::shallow);
        Thread deep = (Thread) start.invoke(null, (Runnable) Virtual::deep);
        System.out.println("ready");
        deep.join();
    }
}
