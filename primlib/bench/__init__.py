"""The bench tool, which reads benchdnn's command lines, and verifies and times the problems that they describe.

A command line such as `--conv --dt=f32,f16 ic3ih8oc4kh3` passes through three packages:

- `parse` turns it into cases. A case is one problem under one combination of options, so this line has two.
- `run` makes a primitive of each case, compares its outputs with the NumPy reference, and times it.
- `report` prints and saves the results.

All that is particular to one primitive is in its driver: a subclass of `driver.Driver`, in a file of `drivers`.
Drivers are written with `notation`, which reads and writes options and problem strings, and with `check`, which makes
input values and compares outputs. `samples` hands the drivers' sample problems to tests and tools, and `reproduce`
turns an application's problem back into a command line.
"""
