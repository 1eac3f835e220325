import java.io.PrintWriter;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.AbstractOwnableSynchronizer;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Drives ThreadPoolExecutor with seeded random steps and writes its state at rest after each.
 * A task holds its worker until a step lets it go, so the output depends on the seeds alone.
 *
 * <p>A trace opens with {@code pool SEED QUEUE CAPACITY POLICY CORE MAX CORE_TIMEOUT}. Each further line is
 *
 * <pre>STEP|ANSWER|STATE WORKERS ACTIVE LARGEST COMPLETED|RUNNING|WAITING|SETTLED</pre>
 *
 * Tasks are numbered from 0 as they are submitted. RUNNING marks an interrupted task with "!",
 * WAITING is in the queue's order, and SETTLED lists the futures that the step completed.
 */
public final class Recorder {
    private static final int TRACES = 240;
    private static final int RANDOM_STEPS = 40;
    private static final long KEEP_ALIVE_SECONDS = 60;
    private static final List<String> QUEUES =
            List.of("array", "linked", "synchronous", "array", "unbounded", "priority", "linked", "fixed", "cached");
    private static final List<String> POLICIES = List.of("abort", "callerruns", "discard", "discardoldest");

    public static void main(String[] args) throws Exception {
        if (args.length != 1) {
            System.err.println("usage: java Recorder.java OUTPUT");
            System.exit(2);
        }
        try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(Path.of(args[0])))) {
            for (int seed = 0; seed < TRACES; seed++) {
                new Recorder(seed, out).record();
            }
        }
    }

    /** A task that stays on its worker, interrupted or not, until it is released. */
    private final class Held implements Runnable {
        final int id = tasks.size();
        final int priority;
        Runnable queued = this; // what the executor sees: this, or its future
        Future<?> future;
        boolean accepted, gone, reported;
        volatile Thread thread;
        volatile boolean released, throwing, interrupted, returned;

        Held(int priority) {
            this.priority = priority;
        }

        @Override
        public void run() {
            thread = Thread.currentThread();
            while (thread != driver && !released) {
                LockSupport.park(this);
                interrupted |= Thread.interrupted();
            }
            returned = true;
            if (throwing) {
                throw new IllegalStateException("thrown on purpose");
            }
        }

        boolean running() {
            return thread != null && !returned;
        }
    }

    private final Thread driver = Thread.currentThread();
    private final List<Thread> threads = new CopyOnWriteArrayList<>();
    private final List<Held> tasks = new ArrayList<>();
    private final Map<Runnable, Held> byRunnable = new ConcurrentHashMap<>();
    private final Comparator<Runnable> byPriority = Comparator.comparing(
            byRunnable::get, Comparator.<Held>comparingInt(t -> -t.priority).thenComparingInt(t -> t.id));
    private final SplittableRandom random;
    private final PrintWriter out;
    private final String queue;
    private final ThreadPoolExecutor pool;
    private final int futurePercent;
    private boolean stopped;

    private Recorder(int seed, PrintWriter out) {
        this.out = out;
        random = new SplittableRandom(seed);
        queue = QUEUES.get(seed % QUEUES.size());
        futurePercent = 50 * random.nextInt(3);
        int core = random.nextInt(4);
        int max = Math.max(1, core + random.nextInt(3));
        int capacity = queue.equals("array") || queue.equals("linked") ? 1 + random.nextInt(4) : 0;
        pool = newPool(core, max, capacity);
        pool.setThreadFactory(this::newThread);
        pool.setKeepAliveTime(KEEP_ALIVE_SECONDS, TimeUnit.SECONDS);
        pool.allowCoreThreadTimeOut(random.nextInt(4) == 0);

        String policy = POLICIES.get(seed % POLICIES.size());
        if (policy.equals("discardoldest") && pool.getQueue() instanceof SynchronousQueue) {
            policy = "abort"; // the JDK would recurse until the stack overflows
        }
        pool.setRejectedExecutionHandler(switch (policy) {
            case "abort" -> new ThreadPoolExecutor.AbortPolicy();
            case "callerruns" -> new ThreadPoolExecutor.CallerRunsPolicy();
            case "discard" -> new ThreadPoolExecutor.DiscardPolicy();
            default -> new ThreadPoolExecutor.DiscardOldestPolicy();
        });
        out.print(join(" ", Stream.of("pool", seed, queue, capacity, policy,
                pool.getCorePoolSize(), pool.getMaximumPoolSize(), pool.allowsCoreThreadTimeOut())) + "\n");
    }

    private ThreadPoolExecutor newPool(int core, int max, int capacity) {
        if (queue.equals("fixed")) {
            return (ThreadPoolExecutor) Executors.newFixedThreadPool(max);
        }
        if (queue.equals("cached")) {
            return (ThreadPoolExecutor) Executors.newCachedThreadPool();
        }
        return new ThreadPoolExecutor(core, max, KEEP_ALIVE_SECONDS, TimeUnit.SECONDS, switch (queue) {
            case "array" -> new ArrayBlockingQueue<>(capacity);
            case "linked" -> new LinkedBlockingQueue<>(capacity);
            case "unbounded" -> new LinkedBlockingQueue<>();
            case "priority" -> new PriorityBlockingQueue<>(1, byPriority);
            default -> new SynchronousQueue<>();
        });
    }

    private Thread newThread(Runnable worker) {
        Thread thread = new Thread(worker);
        thread.setDaemon(true);
        thread.setUncaughtExceptionHandler((t, thrownOnPurpose) -> {});
        threads.add(thread);
        return thread;
    }

    private void record() {
        for (int step = 0; step < RANDOM_STEPS && !pool.isTerminated(); step++) {
            randomStep(step);
        }
        end();
        while (!pool.isTerminated()) {
            finish(pick(Held::running));
        }
        submit();
    }

    private void randomStep(int step) {
        // Filling and draining take turns, so that a trace meets both a full pool and an idle one.
        int submitPercent = step / 13 % 2 == 0 ? 66 : 16;
        int roll = random.nextInt(100);
        Held running = pick(Held::running);
        Held pending = pick(t -> t.future != null && !t.future.isDone() && t.accepted && !t.gone);
        if (roll < submitPercent) {
            submit();
        } else if (roll < 77 && running != null) {
            finish(running);
        } else if (roll < 82 && pending != null) {
            cancel(pending);
        } else if (roll < 89) {
            resize();
        } else if (roll < 92) {
            write("prestart", pool.prestartAllCoreThreads());
        } else if (roll < 96 || step < RANDOM_STEPS * 2 / 3) {
            expire();
        } else {
            end();
        }
    }

    private void submit() {
        Held task = new Held(queue.equals("priority") ? random.nextInt(3) : 0);
        if (random.nextInt(100) < futurePercent) {
            // What submit does, but the comparator must know the future before it is queued.
            FutureTask<Void> future = new FutureTask<>(task, null);
            task.future = future;
            task.queued = future;
        }
        tasks.add(task);
        byRunnable.put(task.queued, task);

        RejectedExecutionHandler policy = pool.getRejectedExecutionHandler();
        String[] answer = {"ok"};
        pool.setRejectedExecutionHandler((r, p) -> {
            Runnable head = p.getQueue().peek();
            policy.rejectedExecution(r, p);
            if (head != null && !p.getQueue().contains(head)) {
                byRunnable.get(head).gone = true;
                answer[0] = "evicted " + byRunnable.get(head).id;
            } else {
                task.gone = true;
                answer[0] = task.thread == driver ? "caller" : "dropped";
            }
        });
        try {
            pool.execute(task.queued);
            task.accepted = true;
        } catch (RejectedExecutionException e) {
            answer[0] = "rejected";
        }
        pool.setRejectedExecutionHandler(policy);
        write((task.future == null ? "execute " : "submit ") + task.id + " " + task.priority, answer[0]);
    }

    private void finish(Held task) {
        task.throwing = random.nextInt(6) == 0;
        task.released = true;
        LockSupport.unpark(task.thread);
        write((task.throwing ? "throw " : "finish ") + task.id, "");
    }

    private void cancel(Held task) {
        task.future.cancel(true);
        task.gone = pool.remove(task.queued);
        write("cancel " + task.id, task.gone);
    }

    private void resize() {
        int core = random.nextInt(5);
        int max = Math.max(1, core + random.nextInt(3));
        if (max < pool.getCorePoolSize()) {
            pool.setCorePoolSize(core);
        }
        pool.setMaximumPoolSize(max);
        pool.setCorePoolSize(core);
        write("resize " + core + " " + max, "");
    }

    /** Lets the keep-alive run out, by shortening it for a moment. */
    private void expire() {
        pool.setKeepAliveTime(1, TimeUnit.NANOSECONDS);
        awaitRest();
        pool.setKeepAliveTime(KEEP_ALIVE_SECONDS, TimeUnit.SECONDS);
        write("expire", "");
    }

    private void end() {
        if (random.nextInt(3) > 0) {
            pool.shutdown();
            write("shutdown", "");
            return;
        }
        stopped = true;
        List<Held> unstarted = pool.shutdownNow().stream().map(byRunnable::get).toList();
        unstarted.forEach(t -> t.gone = true);
        write("stop", join(",", unstarted.stream().map(t -> t.id)));
    }

    private Held pick(Predicate<Held> wanted) {
        List<Held> found = tasks.stream().filter(wanted).toList();
        return found.isEmpty() ? null : found.get(random.nextInt(found.size()));
    }

    private void write(String step, Object answer) {
        awaitRest();
        String state = pool.isTerminated() ? "T" : stopped ? "X" : pool.isShutdown() ? "S" : "R";
        Stream<Runnable> waiting = pool.getQueue().stream();
        if (queue.equals("priority")) {
            waiting = waiting.sorted(byPriority);
        }
        List<Held> settled = tasks.stream().filter(t -> t.future != null && t.future.isDone() && !t.reported).toList();
        settled.forEach(t -> t.reported = true);
        out.print(join("|", Stream.of(step, answer,
                join(" ", Stream.of(state, pool.getPoolSize(), pool.getActiveCount(),
                        pool.getLargestPoolSize(), pool.getCompletedTaskCount())),
                join(",", tasks.stream().filter(Held::running).map(t -> t.id + (t.interrupted ? "!" : ""))),
                join(",", waiting.map(r -> byRunnable.get(r).id)),
                join(",", settled.stream().map(t -> t.id + "=" + outcome(t.future))))) + "\n");
    }

    private static String outcome(Future<?> done) {
        try {
            done.get();
            return "ok";
        } catch (CancellationException e) {
            return "canceled";
        } catch (ExecutionException e) {
            return "threw";
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Returns once nothing more will happen: twice in a row, every thread is in the same sleep. */
    private void awaitRest() {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(KEEP_ALIVE_SECONDS / 2);
        for (List<Long> before = null; ; LockSupport.parkNanos(50_000)) {
            List<Long> now = sleeps();
            if (now != null && now.equals(before)) {
                return;
            }
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException("the executor does not come to rest: " + pool);
            }
            before = now;
        }
    }

    /** Returns how often each live thread has slept, or null if one is awake or has reason to wake. */
    @SuppressWarnings("deprecation") // JDK 17 has no threadId
    private List<Long> sleeps() {
        List<Long> counts = new ArrayList<>();
        threads.removeIf(t -> t.getState() == Thread.State.TERMINATED);
        for (Thread thread : threads) {
            boolean interrupted = thread.isInterrupted();
            ThreadInfo info = ManagementFactory.getThreadMXBean().getThreadInfo(thread.getId());
            boolean wantsLock = LockSupport.getBlocker(thread) instanceof AbstractOwnableSynchronizer;
            if (interrupted || wantsLock || info == null || !asleep(info.getThreadState())) {
                return null;
            }
            counts.add(info.getWaitedCount());
        }
        // A thread that has been unparked looks asleep until it gets a CPU, so ask the tasks too.
        boolean inTransit = tasks.stream().anyMatch(t -> t.released && !t.returned
                || t.accepted && !t.gone && t.thread == null && !pool.getQueue().contains(t.queued));
        long running = tasks.stream().filter(Held::running).count();
        boolean workToTake = running < counts.size() && !pool.getQueue().isEmpty();
        boolean countsAgree = pool.getActiveCount() == running && pool.getPoolSize() == counts.size();
        return inTransit || workToTake || !countsAgree ? null : counts;
    }

    private boolean asleep(Thread.State state) {
        return state == Thread.State.WAITING
                || state == Thread.State.TIMED_WAITING && pool.getKeepAliveTime(TimeUnit.SECONDS) > 0;
    }

    private static String join(String separator, Stream<?> items) {
        return items.map(String::valueOf).collect(Collectors.joining(separator));
    }
}
