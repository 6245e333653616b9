// Runs the work-groups of many kernels as tasks, in one launch. Each work-group of this kernel is a thread.
//
// A step is one kernel, and its tasks are cut into a share for each thread. A thread takes tasks from the front of its
// own share, and then from the back of the others. It waits only when every task of a step has been claimed, and so
// only for threads that are running. The launch therefore ends however many work-groups the driver runs at once.
//
// A thread that has nothing left to do makes early calls of the next kernel, which prefetch its weights.
// If the system has taken the core from a thread that holds a task, a waiting thread lends its own.
//
// shared_launch.py writes the table, and fills in the parameters and the constants.

// PoCL does not offer this extension of clang, but `begin` declares it.
#pragma OPENCL EXTENSION __cl_clang_function_pointers : begin
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable

#define CORES_IN_A_SET 1024
#define TABLE_AHEAD 512  // bytes of the table that are prefetched
#define PLACE_WORDS 6  // a work-group's ids and the grid's sizes come before the arguments

typedef struct {
  void (*function)(const ulong *words);  // the kernel's task function
  ulong grid[3];
  ulong tasks;  // each is a range of work-groups
  ulong takes_early_calls;
  ulong argument_count;  // so many Arguments follow the Step
} Step;

typedef struct {
  ulong buffer;  // its number among the launch's buffers, from 1 on, or 0 if the value is all
  ulong value;
} Argument;

typedef struct { ulong bits[CORES_IN_A_SET / 64]; } CoreSet;  // cpu_set_t
typedef struct { long seconds, nanoseconds; } Time;           // struct timespec

// The table starts with functions of the C library. Its steps follow.
typedef struct {
  int (*sched_getcpu)(void);
  int (*sched_yield)(void);
  int (*usleep)(uint microseconds);
  int (*clock_gettime)(int clock, Time *time);
  ulong (*pthread_self)(void);
  int (*pthread_getcpuclockid)(ulong thread, int *clock);
  int (*pthread_getaffinity_np)(ulong thread, size_t size, CoreSet *cores);
  int (*pthread_setaffinity_np)(ulong thread, size_t size, const CoreSet *cores);
  ulong step_count;
} Header;

// What has been claimed of a share. A step that finds an earlier one's number has the whole share left.
typedef union {
  struct { uint step; ushort front, back; };
  ulong bits;
} Claims;

typedef struct __attribute__((aligned(128))) {
  ulong claims;
  ulong owner;      // the thread that starts from this share, or 0
  uint is_working;  // whether the owner may hold a task
  uint is_guest;    // whether another thread is lending its core to the owner
} Share;

// All zeros between launches.
typedef struct {
  ulong finished_tasks;  // of all the steps so far
  uint finished_threads;
  Share shares[];
} Counters;

// The number of this thread's share. It follows the core, whose cache may still hold that share's data.
static uint own_share(global const Header *header, global Counters *counters, uint threads) {
  for (uint share = (uint)header->sched_getcpu() % threads;; share = (share + 1) % threads)
    if (__sync_bool_compare_and_swap(&counters->shares[share].owner, 0, header->pthread_self())) return share;
}

// Claims the first or the last free one of a share's `count` tasks, and returns its number there, or -1.
static int claim(global Share *share, uint step, uint count, bool from_front) {
  Claims seen, next;
  seen.bits = __atomic_load_n(&share->claims, __ATOMIC_RELAXED);
  do {
    next = seen;
    if (seen.step < step) {
      next.bits = 0;
      next.step = step;
    }
    if (next.step > step || next.front + next.back == count) return -1;
    if (from_front) ++next.front;
    else ++next.back;
  } while (!__atomic_compare_exchange_n(&share->claims, &seen.bits, next.bits, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return from_front ? next.front - 1 : count - next.back;
}

static ulong first_task(global const Step *step, uint share, uint threads) { return share * step->tasks / threads; }

static ulong first_group(global const Step *step, ulong task) {
  return task * step->grid[0] * step->grid[1] * step->grid[2] / step->tasks;
}

static void set_ids(global const Step *step, ulong group, ulong *words) {
  words[0] = group % step->grid[0];
  words[1] = group / step->grid[0] % step->grid[1];
  words[2] = group / step->grid[0] / step->grid[1];
}

// Writes the words for the first work-group of a share, and returns the step after this one.
static global const Step *set_words(
  global const Step *step, const ulong *starts, uint own, uint threads, ulong *words
) {
  global const Argument *arguments = (global const Argument *)(step + 1);
  set_ids(step, first_group(step, first_task(step, own, threads)), words);
  for (uint dim = 0; dim < 3; ++dim) words[3 + dim] = step->grid[dim];
  for (uint i = 0; i < step->argument_count; ++i)
    words[PLACE_WORDS + i] = starts[arguments[i].buffer] + arguments[i].value;
  global const char *next = (global const char *)(arguments + step->argument_count);
  for (uint byte = 0; byte < TABLE_AHEAD; byte += 64) __builtin_prefetch(next + byte);
  return (global const Step *)next;
}

static void run_task(global const Step *step, ulong task, ulong *words) {
  const ulong first = first_group(step, task), end = first_group(step, task + 1);
  set_ids(step, first, words);
  for (ulong group = first; group < end; ++group) {
    step->function(words);
    for (uint dim = 0; dim < 3 && ++words[dim] == step->grid[dim]; ++dim) words[dim] = 0;
  }
}

// One round of a wait that is too long for spinning. It gives up the core, which another thread may need.
static void give_way(global const Header *header, ulong round) {
  if (round < YIELDS) header->sched_yield();
  else header->usleep(NAP_MICROSECONDS);
}

// Runs the tasks of a step until none is free in so many `shares`, of which the thread's own is the first.
// The result is their number, which `report` must be given.
static ulong run_tasks(
  global const Step *step, uint number, global Counters *counters, uint own, uint shares, uint threads, ulong *words
) {
  ulong finished = 0;
  __atomic_store_n(&counters->shares[own].is_working, 1, __ATOMIC_RELEASE);
  for (uint distance = 0; distance < shares; ++distance) {
    const uint share = (own + distance) % threads;
    const ulong first = first_task(step, share, threads), count = first_task(step, share + 1, threads) - first;
    for (int task; (task = claim(counters->shares + share, number, count, share == own)) >= 0; ++finished)
      run_task(step, first + task, words);
  }
  return finished;
}

static void report(ulong finished, global Counters *counters, uint own) {
  if (finished) __atomic_fetch_add(&counters->finished_tasks, finished, __ATOMIC_SEQ_CST);
  __atomic_store_n(&counters->shares[own].is_working, 0, __ATOMIC_RELEASE);
}

// Whether a thread's own clock stands still, as it does while the system runs something else on its core.
static bool is_stalled(global const Header *header, ulong thread) {
  int clock;
  Time before, after;
  if (header->pthread_getcpuclockid(thread, &clock)) return false;
  if (header->clock_gettime(clock, &before) || header->clock_gettime(clock, &after)) return false;
  return before.seconds == after.seconds && before.nanoseconds == after.nanoseconds;
}

// Moves a share's owner to this thread's core until it holds no task, and then gives it back the cores that it had.
static void lend_core(global const Header *header, global Share *share) {
  const uint core = header->sched_getcpu();
  if (core >= CORES_IN_A_SET || __atomic_exchange_n(&share->is_guest, 1, __ATOMIC_ACQ_REL)) return;
  CoreSet before, lent = {0};
  lent.bits[core / 64] = 1UL << core % 64;
  if (!header->pthread_getaffinity_np(share->owner, sizeof before, &before) &&
      !header->pthread_setaffinity_np(share->owner, sizeof lent, &lent)) {
    for (ulong round = 0; __atomic_load_n(&share->is_working, __ATOMIC_ACQUIRE); ++round) give_way(header, round);
    header->pthread_setaffinity_np(share->owner, sizeof before, &before);
  }
  __atomic_store_n(&share->is_guest, 0, __ATOMIC_RELEASE);
}

static bool have_finished(ulong tasks, global Counters *counters) {
  return __atomic_load_n(&counters->finished_tasks, __ATOMIC_ACQUIRE) >= tasks;
}

static void pause(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

static void call_early(global const Step *next, uint call, ulong *words) {
  words[2] = call;
  if (next->takes_early_calls) next->function(words);
}

// Waits a few microseconds at most for so many tasks to finish, and makes more early calls of `next` in that time.
static void wait_briefly(ulong tasks, global Counters *counters, global const Step *next, ulong *words) {
  for (uint call = 2; call <= BRIEF_ROUNDS && !have_finished(tasks, counters); ++call) {
    call_early(next, call, words);
    pause();
  }
}

// Returns when so many tasks have finished, and this thread is on a core of its own.
static void wait_for(ulong tasks, global const Header *header, global Counters *counters, uint own, uint threads) {
  for (ulong round = 0; !have_finished(tasks, counters); ++round) {
    if (round < SPINS) {
      pause();
      continue;
    }
    global Share *other = counters->shares + round % threads;
    const bool may_hold_task = __atomic_load_n(&other->is_working, __ATOMIC_ACQUIRE);
    if (may_hold_task && is_stalled(header, other->owner)) lend_core(header, other);
    else give_way(header, round - SPINS);
  }
  global const uint *is_guest = &counters->shares[own].is_guest;
  for (ulong round = 0; __atomic_load_n(is_guest, __ATOMIC_ACQUIRE); ++round) give_way(header, round);
}

static void leave(global Counters *counters, uint threads) {
  if (__atomic_add_fetch(&counters->finished_threads, 1, __ATOMIC_ACQ_REL) < threads) return;
  counters->finished_tasks = counters->finished_threads = 0;
  for (uint share = 0; share < threads; ++share) counters->shares[share].claims = counters->shares[share].owner = 0;
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void scheduler(
  global char *table_buffer, ulong table_offset,
  global char *counters_buffer, ulong counters_offset,
  BUFFER_PARAMETERS
) {
  const ulong starts[] = {0, BUFFER_STARTS};
  global const Header *header = (global const Header *)(table_buffer + table_offset);
  global Counters *counters = (global Counters *)(counters_buffer + counters_offset);
  const uint threads = get_num_groups(0), own = own_share(header, counters, threads);

  ulong words[2][PLACE_WORDS + MAX_ARGUMENTS], tasks = 0;  // the steps take turns with the two sets of words
  global const Step *step = (global const Step *)(header + 1);
  global const Step *next = set_words(step, starts, own, threads, words[0]);
  for (uint number = 0; number + 1 < header->step_count; ++number) {
    ulong *own_words = words[number % 2], *next_words = words[1 - number % 2];
    global const Step *after_next = set_words(next, starts, own, threads, next_words);
    tasks += step->tasks;

    // If no share has a second task, a look at the others would only take their cache lines from their owners.
    const uint shares = step->tasks > threads ? threads : 1;
    const ulong finished = run_tasks(step, number, counters, own, shares, threads, own_words);
    call_early(next, 1, next_words);  // so that memory is busy while the counter passes between the cores
    report(finished, counters, own);
    wait_briefly(tasks, counters, next, next_words);
    if (!have_finished(tasks, counters))
      report(run_tasks(step, number, counters, own, threads, threads, own_words), counters, own);
    wait_for(tasks, header, counters, own, threads);
    step = next;
    next = after_next;
  }
  const uint last = header->step_count - 1;
  report(run_tasks(step, last, counters, own, threads, threads, words[last % 2]), counters, own);
  leave(counters, threads);
}
