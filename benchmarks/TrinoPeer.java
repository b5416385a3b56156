// Replays a log through Trino's resource groups, on one thread and with no server. test_replay_speed.py runs it.

import io.airlift.units.DataSize;
import io.airlift.units.Duration;
import io.trino.Session;
import io.trino.execution.ManagedQueryExecution;
import io.trino.execution.QueryInfo;
import io.trino.execution.QueryState;
import io.trino.execution.StateMachine.StateChangeListener;
import io.trino.execution.resourcegroups.InternalResourceGroup;
import io.trino.metadata.SessionPropertyManager;
import io.trino.server.BasicQueryInfo;
import io.trino.spi.ErrorCode;
import io.trino.spi.QueryId;
import io.trino.spi.resourcegroups.SchedulingPolicy;
import io.trino.spi.security.Identity;
import java.util.Comparator;
import java.util.Optional;
import java.util.PriorityQueue;
import java.util.Scanner;
import java.util.concurrent.TimeUnit;

public class TrinoPeer {
    record Row(long arrival, long duration, int group, Session session) {}

    static final DataSize NO_MEMORY = DataSize.ofBytes(0);
    static final Duration NO_TIME = new Duration(0, TimeUnit.SECONDS);
    static final PriorityQueue<Query> running = new PriorityQueue<>(Comparator.comparingLong(query -> query.end));
    static long now;
    static long[] starts;

    static class Query implements ManagedQueryExecution {
        final int number;
        final Row row;
        long end;
        QueryState state = QueryState.QUEUED;
        StateChangeListener<QueryState> listener;

        Query(int number, Row row) { this.number = number; this.row = row; }

        public void startWaitingForResources() {
            state = QueryState.RUNNING;
            starts[number] = now;
            end = now + row.duration;
            running.add(this);
        }

        public void fail(Throwable cause) { throw new IllegalStateException(cause); }
        public void addStateChangeListener(StateChangeListener<QueryState> listener) { this.listener = listener; }
        public Session getSession() { return row.session; }
        public DataSize getUserMemoryReservation() { return NO_MEMORY; }
        public DataSize getTotalMemoryReservation() { return NO_MEMORY; }
        public Duration getTotalCpuTime() { return NO_TIME; }
        public BasicQueryInfo getBasicQueryInfo() { throw new UnsupportedOperationException(); }
        public QueryInfo getFullQueryInfo() { throw new UnsupportedOperationException(); }
        public QueryState getState() { return state; }
        public boolean isDone() { return state.isDone(); }
        public Optional<ErrorCode> getErrorCode() { return Optional.empty(); }
    }

    static InternalResourceGroup limited(InternalResourceGroup group, int slots, int queue) {
        group.setSchedulingPolicy(SchedulingPolicy.QUERY_PRIORITY);
        group.setHardConcurrencyLimit(slots);
        group.setMaxQueuedQueries(queue);
        return group;
    }

    static void finishUntil(long time) {
        while (!running.isEmpty() && running.peek().end <= time) {
            Query query = running.poll();
            now = query.end;
            query.state = QueryState.FINISHED;
            query.listener.stateChanged(query.state);
        }
    }

    // In: the limits, then each row's arrival and duration in microseconds, group and priority.
    // Out: the best round's nanoseconds, then each row's start.
    public static void main(String[] arguments) {
        Scanner in = new Scanner(System.in);
        int rounds = in.nextInt(), slots = in.nextInt(), groupSlots = in.nextInt(), queue = in.nextInt();
        InternalResourceGroup[] groups = new InternalResourceGroup[in.nextInt()];
        Row[] rows = new Row[in.nextInt()];
        SessionPropertyManager properties = new SessionPropertyManager();
        Identity user = Identity.ofUser("user");
        for (int number = 0; number < rows.length; number++) {
            rows[number] = new Row(in.nextLong(), in.nextLong(), in.nextInt(), Session.builder(properties)
                    .setQueryId(new QueryId("query" + number)).setIdentity(user).setOriginalIdentity(user)
                    .setSystemProperty("query_priority", in.next()).build());
        }
        InternalResourceGroup root = new InternalResourceGroup("main", (group, exports) -> {}, Runnable::run);
        limited(root, slots, Integer.MAX_VALUE);
        for (int number = 0; number < groups.length; number++) {
            groups[number] = limited(root.getOrCreateSubGroup("team" + number), groupSlots, queue);
        }
        starts = new long[rows.length];
        long best = Long.MAX_VALUE;
        for (int round = 0; round < rounds; round++) {
            long began = System.nanoTime();
            for (int number = 0; number < rows.length; number++) {
                finishUntil(rows[number].arrival);
                now = rows[number].arrival;
                groups[rows[number].group].run(new Query(number, rows[number]));
            }
            finishUntil(Long.MAX_VALUE);
            best = Math.min(best, System.nanoTime() - began);
        }
        StringBuilder out = new StringBuilder().append(best);
        for (long start : starts) out.append(' ').append(start);
        System.out.println(out);
    }
}
