// Runs the work-groups of a primitive's kernels as tasks, on the calling thread and on a pool of workers.
//
// A step is one kernel. The caller cuts its tasks into a share for each thread, so a thread meets the same part of each
// tensor in every call. A thread takes tasks from the front of its own share, and then from the back of the others.
// The caller waits only for tasks that a worker has claimed, so a worker that is asleep or slow to come delays nothing.
//
// thread_pool.py starts the workers and fills in the constants, and direct_calls.py writes the tables.

// PoCL does not offer this extension of clang, but `begin` declares it.
#pragma OPENCL EXTENSION __cl_clang_function_pointers : begin
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable

#define PLACE_WORDS 6  // a work-group's ids and the grid's sizes come before the arguments
#define CALLER 0  // the number of its share
#define CORES_IN_A_SET 1024
#define DEFAULT_FLOAT_MODE 0x1f80  // of the register MXCSR: round to nearest, keep subnormals, never trap

// A table is the number of its steps, and then each Step with its Arguments.
typedef struct {
  void (*function)(const ulong *words);  // the kernel's task function
  ulong grid[3];
  ulong argument_count;
} Step;

typedef struct {
  ulong memory;  // its number among the call's memories, from 1 on, or 0 if the value is all
  ulong value;
} Argument;

// The tasks of a share that nobody has claimed.
typedef union {
  struct { uint first, end; };
  ulong bits;
} Range;

typedef struct __attribute__((aligned(128))) {
  ulong semaphore[4];  // a sem_t, on which the share's thread sleeps
  ulong free;          // a Range
  uint is_asleep;
} Share;

typedef struct { ulong bits[CORES_IN_A_SET / 64]; } CoreSet;  // cpu_set_t

typedef struct {
  int (*sched_getcpu)(void);
  int (*sched_getaffinity)(int thread, size_t size, CoreSet *cores);
  int (*sched_setaffinity)(int thread, size_t size, const CoreSet *cores);
  int (*sem_wait)(global ulong *semaphore);
  int (*sem_post)(global ulong *semaphore);
  ulong threads;  // the workers and the caller
  ulong started_workers;
  uint callers_core;
  ulong is_taken __attribute__((aligned(128)));
  // The current step. A worker may read it only while it holds a task.
  ulong unfinished_tasks __attribute__((aligned(128)));
  ulong tasks;
  global const Step *step;
  ulong words[PLACE_WORDS + MAX_ARGUMENTS];
  Share shares[];
} Pool;

static bool has_tasks(global Share *share) {
  const Range free = {.bits = __atomic_load_n(&share->free, __ATOMIC_SEQ_CST)};
  return free.first < free.end;
}

// Claims the first or the last free task of a share, and returns its number, or -1.
static int claim(global Share *share, bool from_front) {
  Range seen = {.bits = __atomic_load_n(&share->free, __ATOMIC_RELAXED)}, rest;
  do {
    if (seen.first == seen.end) return -1;
    rest = seen;
    if (from_front) ++rest.first;
    else --rest.end;
  } while (!__atomic_compare_exchange_n(&share->free, &seen.bits, rest.bits, 1, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED));
  return from_front ? seen.first : rest.end;
}

static ulong group_count(global const Step *step) { return step->grid[0] * step->grid[1] * step->grid[2]; }

static void run_task(global const Pool *pool, ulong task) {
  global const Step *step = pool->step;
  const ulong first = task * group_count(step) / pool->tasks, end = (task + 1) * group_count(step) / pool->tasks;
  ulong words[PLACE_WORDS + MAX_ARGUMENTS];
  words[0] = first % step->grid[0];
  words[1] = first / step->grid[0] % step->grid[1];
  words[2] = first / step->grid[0] / step->grid[1];
  for (uint i = 3; i < PLACE_WORDS + step->argument_count; ++i) words[i] = pool->words[i];
  for (ulong group = first; group < end; ++group) {
    step->function(words);
    for (uint dim = 0; dim < 3 && ++words[dim] == step->grid[dim]; ++dim) words[dim] = 0;
  }
}

static void wake(global const Pool *pool, global Share *share) {
  if (!__atomic_load_n(&share->is_asleep, __ATOMIC_SEQ_CST)) return;
  if (__atomic_exchange_n(&share->is_asleep, 0, __ATOMIC_SEQ_CST)) pool->sem_post(share->semaphore);
}

// Runs tasks until none is free. Each thread wakes two others, so that the caller need not wake them all.
static void run_tasks(global Pool *pool, uint own) {
  for (uint other = 2 * own + 1; other <= 2 * own + 2 && other < pool->threads; ++other)
    if (has_tasks(pool->shares + other)) wake(pool, pool->shares + other);
  ulong finished = 0;
  for (uint distance = 0; distance < pool->threads; ++distance) {
    global Share *share = pool->shares + (own + distance) % pool->threads;
    for (int task; (task = claim(share, distance == 0)) >= 0; ++finished) run_task(pool, task);
  }
  const bool was_last = finished && __atomic_sub_fetch(&pool->unfinished_tasks, finished, __ATOMIC_SEQ_CST) == 0;
  if (was_last) wake(pool, pool->shares + CALLER);
}

// If no core is idle, the system may put a worker on the caller's core, where the two would only take turns.
static void leave_callers_core(global const Pool *pool) {
  const uint core = pool->sched_getcpu();
  if (core != __atomic_load_n(&pool->callers_core, __ATOMIC_RELAXED) || core >= CORES_IN_A_SET) return;
  CoreSet all;
  if (pool->sched_getaffinity(0, sizeof all, &all)) return;
  CoreSet others = all;
  others.bits[core / 64] &= ~(1UL << core % 64);
  if (!pool->sched_setaffinity(0, sizeof others, &others)) pool->sched_setaffinity(0, sizeof all, &all);
}

// The caller waits for the end of the step, and a worker for tasks.
static bool may_go_on(global Pool *pool, uint own) {
  if (own == CALLER) return __atomic_load_n(&pool->unfinished_tasks, __ATOMIC_SEQ_CST) == 0;
  return has_tasks(pool->shares + own);
}

// Spins for a while, and then sleeps. It never yields, as another process would then keep the core for milliseconds.
static void wait_for_turn(global Pool *pool, uint own) {
  global Share *share = pool->shares + own;
  for (uint round = 0; !may_go_on(pool, own); round = (round + 1) % SPINS) {
    if (own != CALLER && round == 0) leave_callers_core(pool);
    __builtin_ia32_pause();
    if (round + 1 < SPINS) continue;
    __atomic_store_n(&share->is_asleep, 1, __ATOMIC_SEQ_CST);
    if (!may_go_on(pool, own)) pool->sem_wait(share->semaphore);
  }
}

// A worker's whole life.
static __attribute__((noinline)) void work(global Pool *pool) {
  const uint own = __atomic_add_fetch(&pool->started_workers, 1, __ATOMIC_RELAXED);
  __builtin_ia32_ldmxcsr(DEFAULT_FLOAT_MODE);
  for (;;) {
    wait_for_turn(pool, own);
    leave_callers_core(pool);
    run_tasks(pool, own);
  }
}

// Makes `step` the current one, and returns the step after it.
static global const Step *set_step(global Pool *pool, global const Step *step, const ulong *addresses) {
  global const Argument *arguments = (global const Argument *)(step + 1);
  pool->step = step;
  pool->tasks = pool->unfinished_tasks = min(group_count(step), TASKS_PER_THREAD * pool->threads);
  for (uint dim = 0; dim < 3; ++dim) pool->words[3 + dim] = step->grid[dim];
  for (uint i = 0; i < step->argument_count; ++i)
    pool->words[PLACE_WORDS + i] = addresses[arguments[i].memory] + arguments[i].value;
  return (global const Step *)(arguments + step->argument_count);
}

// The last share comes first, so that a worker finds the tasks of those that it must wake.
static void offer_tasks(global Pool *pool) {
  const ulong tasks = pool->tasks, shares = min(tasks, pool->threads);
  for (ulong share = shares; share-- > 0;) {
    const Range free = {{share * tasks / shares, (share + 1) * tasks / shares}};
    __atomic_store_n(&pool->shares[share].free, free.bits, __ATOMIC_SEQ_CST);
  }
}

typedef struct {
  global Pool *pool;
  global const ulong *table;
  ulong addresses[];  // 0, and then those of the memories
} Call;

// Runs all the steps of a table. The result is false, and nothing has run, if another thread is using the pool.
static __attribute__((noinline)) bool run(const Call *call) {
  global Pool *pool = call->pool;
  if (__atomic_exchange_n(&pool->is_taken, 1, __ATOMIC_ACQUIRE)) return false;
  const uint core = pool->sched_getcpu();
  if (core != pool->callers_core) __atomic_store_n(&pool->callers_core, core, __ATOMIC_RELAXED);
  const uint float_mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(DEFAULT_FLOAT_MODE);
  global const Step *step = (global const Step *)(call->table + 1);
  for (ulong number = 0; number < call->table[0]; ++number) {
    step = set_step(pool, step, call->addresses);
    offer_tasks(pool);
    run_tasks(pool, CALLER);
    wait_for_turn(pool, CALLER);
  }
  __builtin_ia32_ldmxcsr(float_mode);
  __atomic_store_n(&pool->is_taken, 0, __ATOMIC_RELEASE);
  return true;
}

// What the host must know to use the pool. thread_pool.py has the same fields.
typedef struct { ulong run, work, pool_bytes, share_bytes, memory; } Answer;

// The only kernel. It tells the addresses of the two entry points, and that of a buffer.
kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void thread_pool(global char *answer, ulong answer_offset, global char *memory, ulong memory_offset) {
  *(global Answer *)answer = (Answer){(ulong)&run, (ulong)&work, sizeof(Pool), sizeof(Share), (ulong)memory};
  // Both offsets are always 0. But PoCL leaves out a function that no kernel calls, even if its address is taken.
  if (answer_offset) run((const Call *)answer_offset);
  if (memory_offset) work((global Pool *)memory_offset);
}
