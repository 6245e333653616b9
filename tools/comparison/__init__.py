"""The code behind tools/compare, which times primlib against other libraries on a CPU.

A suite is a row of the table, and has several problems. For each problem there is a contest, whose sides are primlib
and its peers. All sides must give the same result before any is timed.
"""
