// Runs the work-groups of many kernels as tasks, in one launch. Each work-group of this kernel is a thread.
//
// A step is one kernel, and its tasks are cut into a share for each thread. A thread takes tasks from the front of its
// own share, and then from the back of the others. It waits only when every task of a step has been claimed, and so
// only for threads that are running. The launch therefore ends however many work-groups the driver runs at once.
//
// shared_launch.py writes the table, and fills in the parameters and the constants.

// PoCL does not offer this extension of clang, but `begin` declares it.
#pragma OPENCL EXTENSION __cl_clang_function_pointers : begin
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable

#define PLACE_WORDS 6  // a work-group's ids and the grid's sizes come before the arguments

typedef struct {
  ulong function;  // the address of the kernel's task function
  ulong grid[3];
  ulong tasks;  // each is a range of work-groups
  ulong argument_count;  // so many Arguments follow the Step
} Step;

typedef struct {
  ulong buffer;  // its number among the launch's buffers, from 1 on, or 0 if the value is all
  ulong value;
} Argument;

// The table starts with functions of the C library. Its steps follow.
typedef struct {
  ulong sched_getcpu, sched_yield, usleep;
  ulong step_count;
} Header;

// What has been claimed of a share. A step that finds an earlier one's number has the whole share left.
typedef union {
  struct { uint step; ushort front, back; };
  ulong bits;
} Claims;

typedef struct __attribute__((aligned(128))) {
  ulong claims;
  uint has_owner;
} Share;

// All zeros between launches.
typedef struct {
  ulong finished_tasks;  // of all the steps so far
  uint finished_threads;
  Share shares[];
} Counters;

// The number of this thread's share. It follows the core, whose cache may still hold that share's data.
static uint own_share(global const Header *header, global Counters *counters, uint threads) {
  uint share = (uint)((int (*)(void))header->sched_getcpu)() % threads;
  while (__atomic_exchange_n(&counters->shares[share].has_owner, 1, __ATOMIC_RELAXED)) share = (share + 1) % threads;
  return share;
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

static void run_task(global const Step *step, ulong task, ulong *words) {
  const ulong groups = step->grid[0] * step->grid[1] * step->grid[2];
  const ulong first = task * groups / step->tasks, end = (task + 1) * groups / step->tasks;
  words[0] = first % step->grid[0];
  words[1] = first / step->grid[0] % step->grid[1];
  words[2] = first / step->grid[0] / step->grid[1];
  for (ulong group = first; group < end; ++group) {
    ((void (*)(const ulong *))step->function)(words);
    for (uint dim = 0; dim < 3 && ++words[dim] == step->grid[dim]; ++dim) words[dim] = 0;
  }
}

// Runs the tasks of a step until none is free, and returns how many this thread ran.
static ulong run_tasks(global const Step *step, uint number, global Share *shares, uint own, uint threads, ulong *words) {
  ulong ran = 0;
  for (uint distance = 0; distance < threads; ++distance) {
    const uint share = (own + distance) % threads;
    const ulong first = share * step->tasks / threads, count = (share + 1) * step->tasks / threads - first;
    for (int task; (task = claim(shares + share, number, count, share == own)) >= 0; ++ran)
      run_task(step, first + task, words);
  }
  return ran;
}

// A short wait spins. A longer one gives up the core, which the thread that holds the last task may need.
static void wait_for(ulong tasks, global const Header *header, global Counters *counters) {
  for (ulong round = 0; __atomic_load_n(&counters->finished_tasks, __ATOMIC_ACQUIRE) < tasks; ++round) {
    if (round >= SPINS + YIELDS) ((int (*)(uint))header->usleep)(NAP_MICROSECONDS);
    else if (round >= SPINS) ((int (*)(void))header->sched_yield)();
#ifdef __x86_64__
    else __builtin_ia32_pause();
#endif
  }
}

static void leave(global Counters *counters, uint threads) {
  if (__atomic_add_fetch(&counters->finished_threads, 1, __ATOMIC_ACQ_REL) < threads) return;
  counters->finished_tasks = counters->finished_threads = 0;
  for (uint share = 0; share < threads; ++share) counters->shares[share].claims = counters->shares[share].has_owner = 0;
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

  ulong words[PLACE_WORDS + MAX_ARGUMENTS], earlier_tasks = 0;
  global const Step *step = (global const Step *)(header + 1);
  for (uint number = 0; number < header->step_count; ++number) {
    global const Argument *arguments = (global const Argument *)(step + 1);
    for (uint dim = 0; dim < 3; ++dim) words[3 + dim] = step->grid[dim];
    for (uint i = 0; i < step->argument_count; ++i) words[PLACE_WORDS + i] = starts[arguments[i].buffer] + arguments[i].value;

    wait_for(earlier_tasks, header, counters);
    const ulong ran = run_tasks(step, number, counters->shares, own, threads, words);
    if (ran) __atomic_fetch_add(&counters->finished_tasks, ran, __ATOMIC_SEQ_CST);
    earlier_tasks += step->tasks;
    step = (global const Step *)(arguments + step->argument_count);
  }
  leave(counters, threads);
}
