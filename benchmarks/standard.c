/* The standard policy and nothing else: a queue for each priority and a heap of running work. It is near the limit
   of what a scheduler can do, since it checks nothing, counts nothing and gives only start times. */

#include <math.h>
#include <stdint.h>

enum { MOST_RUNNING = 1024, PRIORITIES = 64 };

typedef struct { int64_t end, units; } Job;
typedef struct { Job jobs[MOST_RUNNING + 1]; int64_t size; } Heap; /* the first is at 1 */

static void lift(Heap *heap, int64_t hole, Job job) {
    for (; hole > 1 && job.end < heap->jobs[hole / 2].end; hole /= 2) heap->jobs[hole] = heap->jobs[hole / 2];
    heap->jobs[hole] = job;
}

static void pop(Heap *heap) {
    int64_t hole = 1;
    for (int64_t child = 2; child < heap->size; hole = child, child *= 2) {
        child += heap->jobs[child + 1].end < heap->jobs[child].end;
        heap->jobs[hole] = heap->jobs[child];
    }
    lift(heap, hole, heap->jobs[heap->size--]);
}

/* While a row waits, its place in `start` holds the next row of its queue. */
void schedule(int64_t count, int64_t free, const double *arrival, const double *duration, const int64_t *units,
              const int64_t *priority, double *start) {
    Heap running = {.size = 0};
    int64_t first[PRIORITIES], last[PRIORITIES];
    uint64_t occupied = 0;
    for (int64_t row = 0; row <= count; row++) {
        int64_t now = row < count ? llrint(arrival[row] * 1e6) : INT64_MAX;
        while (running.size && running.jobs[1].end <= now) {
            int64_t end = running.jobs[1].end;
            free += running.jobs[1].units;
            pop(&running);
            while (occupied) {
                int64_t top = 63 - __builtin_clzll(occupied), next = first[top];
                if (units[next] > free) break;
                if (next == last[top]) occupied ^= UINT64_C(1) << top;
                else first[top] = (int64_t)start[next];
                free -= units[next];
                start[next] = end / 1e6;
                lift(&running, ++running.size, (Job){end + llrint(duration[next] * 1e6), units[next]});
            }
        }
        if (row == count) break;
        int64_t own = priority[row];
        if (!(occupied >> own) && units[row] <= free) {
            free -= units[row];
            start[row] = now / 1e6;
            lift(&running, ++running.size, (Job){now + llrint(duration[row] * 1e6), units[row]});
            continue;
        }
        if (occupied >> own & 1) start[last[own]] = (double)row;
        else first[own] = row;
        last[own] = row;
        occupied |= UINT64_C(1) << own;
    }
}
