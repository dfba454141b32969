package shop;

import java.nio.ByteBuffer;

/** Waits for half a second in one method, and takes 128 MiB in another. */
public final class Hoard {
    private Hoard() {}

    private static void waits() throws InterruptedException {
        Thread.sleep(25);
    }

    private static ByteBuffer grows() {
        return ByteBuffer.allocateDirect(32 << 20);
    }

    public static void main(String[] arguments) throws InterruptedException {
        for (int turn = 0; turn < 100; turn++) {
            Thread.sleep(2);
        }
        ByteBuffer[] kept = {grows(), grows(), grows(), grows()};
        for (int turn = 0; turn < 5 * kept.length; turn++) {
            waits();
        }
        Thread.sleep(100);
    }
}
