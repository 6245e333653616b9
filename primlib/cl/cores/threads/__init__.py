"""Shares out a kernel's items among work-items or CPU threads. There are two ways.

A `Walk` (walk.py) gives each item a work-item of its own, which suits a GPU and any generic kernel. A tensor of 1,000
elements in vectors of 4 is 250 items, and is launched as one work-group of 256:

    item = get_global_id(0)
    if item < 250:
        body(the elements 4 * item to 4 * item + 3, in memory order)

On a CPU a work-item costs a function call, so `launch_threads` (threads.py) launches a few work-groups of one work-item
each, which the driver runs as threads. The items form rows of `steps`, and each thread loops over an equal share. With
10 rows of 100 steps and 16 threads, thread 1 takes the items 62 to 124:

    for row in the rows that the share touches:                 # 0 and 1
        for step in the steps of that row inside the share:     # 62 to 99, then 0 to 24
            body(row, step)

affinity.py keeps a share on the same core from one launch to the next. loops.py finds the loops over a tensor for
kernels that keep its varying sizes out of their source; a `Walk` is always for the sizes that it is given.
"""
