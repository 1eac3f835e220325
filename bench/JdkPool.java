import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Locale;
import java.util.Scanner;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.IntConsumer;

/** Times ThreadPoolExecutor: reads one shape a line, and answers each with a line of JSON. */
public class JdkPool {
    private static final OperatingSystemMXBean OS =
            ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    private final int tasks, producers, workers, pools, spins, oneIn;
    private final long capacity, repeatForNanos;

    private JdkPool(Scanner in) {
        tasks = in.nextInt();
        producers = in.nextInt();
        workers = in.nextInt();
        capacity = in.nextLong();
        pools = in.nextInt();
        spins = in.nextInt();
        oneIn = in.nextInt();
        repeatForNanos = in.nextLong();
    }

    public static void main(String[] args) throws InterruptedException {
        System.out.println("\"" + System.getProperty("java.version") + "\"");
        for (var in = new Scanner(System.in); in.hasNext(); ) {
            var shape = new JdkPool(in);
            long began = System.nanoTime();
            String sample;
            do {
                sample = shape.trial();
            } while (System.nanoTime() - began < shape.repeatForNanos);
            System.gc();
            System.out.println(sample);
        }
    }

    private String trial() throws InterruptedException {
        int[][] ledgers = new int[pools][tasks];
        long wall = 0, cpuBefore = OS.getProcessCpuTime();
        for (int[] ledger : ledgers) {
            wall += runPool(ledger);
        }
        long cpu = OS.getProcessCpuTime() - cpuBefore;
        if (Arrays.stream(ledgers).flatMapToInt(Arrays::stream).anyMatch(runs -> runs != 1)) {
            throw new IllegalStateException("a task did not run exactly once");
        }
        double n = (double) tasks * pools;
        return String.format(Locale.ROOT, "{\"wall ns\": %f, \"CPU ns\": %f}", wall / n, cpu / n);
    }

    /** Returns the nanoseconds from creating a pool to its end. */
    private long runPool(int[] ledger) throws InterruptedException {
        var created = new CompletableFuture<ThreadPoolExecutor>();
        IntConsumer produce = k -> {
            var pool = created.join();
            for (long i = (long) k * tasks / producers, end = (k + 1L) * tasks / producers; i < end; i++) {
                int task = (int) i;
                pool.execute(() -> run(ledger, task));
            }
        };
        // Threads cost far more to start than goroutines, so producers start before the clock.
        var others = new ArrayList<Thread>();
        for (int k = 1; k < producers; k++) {
            int share = k;
            var thread = new Thread(() -> produce.accept(share));
            others.add(thread);
            thread.start();
        }
        long began = System.nanoTime();
        var pool = new ThreadPoolExecutor(workers, workers, 0, TimeUnit.SECONDS,
                capacity > Integer.MAX_VALUE ? new LinkedBlockingQueue<>() : new ArrayBlockingQueue<>((int) capacity),
                JdkPool::waitForRoom);
        created.complete(pool);
        produce.accept(0);
        for (var thread : others) {
            thread.join();
        }
        pool.shutdown();
        pool.awaitTermination(1, TimeUnit.DAYS);
        return System.nanoTime() - began;
    }

    private void run(int[] ledger, int task) {
        long x = 1;
        if (spins > 0 && task % oneIn == 0) {
            for (int turn = 0; turn < spins; turn++) {
                x = x * x + 3;
            }
        }
        if (x != 2) { // always so, but it keeps the compiler from dropping the loop
            ledger[task]++;
        }
    }

    private static void waitForRoom(Runnable task, ThreadPoolExecutor pool) {
        try {
            pool.getQueue().put(task);
        } catch (InterruptedException e) {
            throw new RejectedExecutionException(e);
        }
    }
}
