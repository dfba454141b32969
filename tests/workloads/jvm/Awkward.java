package shop;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.security.MessageDigest;
import java.util.Base64;
import java.util.function.LongUnaryOperator;
import java.util.zip.CRC32;

/**
 * Keeps its thread in half-built frames and in stubs. Each function's name is that of its only
 * caller here, with one more word, so a stack shows by itself whether it is right.
 */
public final class Awkward {
    static final byte[] BYTES = new byte[4096];
    static final Shape[] SHAPES = {new Round(), new Square(), new Flat()};
    static final RuntimeException PROBLEM = new RuntimeException();
    static final Object[] KEPT = new Object[200_000];
    static MethodHandle handle;
    static long sum;

    private Awkward() {}

    interface Sized {
        long run_interfaces_size(long x);
    }

    abstract static class Shape implements Sized {
        abstract long run_virtuals_area(long x);
    }

    static final class Round extends Shape {
        @Override public long run_interfaces_size(long x) { return x + 1; }
        @Override long run_virtuals_area(long x) { return x + 2; }
    }

    static final class Square extends Shape {
        @Override public long run_interfaces_size(long x) { return x * 3; }
        @Override long run_virtuals_area(long x) { return x * 5; }
    }

    static final class Flat extends Shape {
        @Override public long run_interfaces_size(long x) { return x ^ 7; }
        @Override long run_virtuals_area(long x) { return x ^ 9; }
    }

    static void run_virtuals() {
        for (int i = 0; i < 3000; i++) {
            sum = SHAPES[i % 3].run_virtuals_area(sum);
        }
    }

    static void run_interfaces() {
        Sized[] all = SHAPES;
        for (int i = 0; i < 3000; i++) {
            sum = all[i % 3].run_interfaces_size(sum);
        }
    }

    /** Functions that end in "slow" are never compiled, so these calls go through adapters. */
    static void run_adapters() {
        for (int i = 0; i < 300; i++) {
            sum += run_adapters_slow(i, 1, 2, 3, 4, 5, 6, 7, 8.0);
        }
    }

    static long run_adapters_slow(int a, long b, int c, long d, int e, long f, int g, long h, double i) {
        return run_adapters_slow_fast(a, b, c, d, e, f, g, h) + (long) i;
    }

    static long run_adapters_slow_fast(int a, long b, int c, long d, int e, long f, int g, long h) {
        return a + b + c + d + e + f + g + h;
    }

    static void run_exceptions() {
        for (int i = 0; i < 20; i++) {
            try {
                run_exceptions_slow();
            } catch (RuntimeException problem) {
                sum++;
            }
        }
    }

    static void run_exceptions_slow() {
        run_exceptions_slow_thrower();
    }

    static void run_exceptions_slow_thrower() {
        throw PROBLEM;
    }

    static void run_intrinsics() throws Exception {
        CRC32 checksum = new CRC32();
        checksum.update(BYTES);
        for (int i = 0; i < 20; i++) {
            System.arraycopy(BYTES, 0, BYTES, i + 1, 4000);
            sum += (long) Math.pow(Math.sin(i + sum), 3.5);
        }
        sum += MessageDigest.getInstance("SHA-256").digest(BYTES)[0] + checksum.getValue();
        sum += Base64.getEncoder().encode(BYTES).length;
    }

    static void run_handles() throws Throwable {
        LongUnaryOperator lambda = Awkward::run_handles_target;
        for (int i = 0; i < 500; i++) {
            sum = lambda.applyAsLong((long) handle.invokeExact(sum));
        }
    }

    static long run_handles_target(long x) {
        return x * 31 + x / (x | 3);
    }

    /** Makes work for the collector and its barriers. */
    static void run_garbage() {
        for (int i = 0; i < 200; i++) {
            int index = (int) ((sum = sum * 6364136223846793005L + 1) >>> 33) % KEPT.length;
            sum += KEPT[index] instanceof long[] ? 1 : 0;
            KEPT[index] = new long[i % 16];
        }
        KEPT[0] = new long[4][200];
    }

    static void run_natives() {
        for (int i = 0; i < 20; i++) {
            sum += run_natives_down(i);
        }
    }

    /** Calls the next through JNI. */
    static native long run_natives_down(long x);

    static long run_natives_down_up(long x) {
        for (int i = 0; i < 200; i++) {
            x = x * 33 + i;
        }
        return x;
    }

    static void run() throws Throwable {
        run_virtuals();
        run_interfaces();
        run_adapters();
        run_exceptions();
        run_intrinsics();
        run_handles();
        run_garbage();
        run_natives();
    }

    public static void main(String[] arguments) throws Throwable {
        System.load(arguments[0]);
        MethodType type = MethodType.methodType(long.class, long.class);
        handle = MethodHandles.lookup().findStatic(Awkward.class, "run_handles_target", type);
        System.out.println("ready");
        while (true) {
            run();
        }
    }
}
