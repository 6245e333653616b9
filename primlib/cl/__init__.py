"""The OpenCL back end. `runtime` calls the driver.

Each other folder holds the planners and templates of a primitive, or of a core that several share. The modules here are
what they are written with.
"""
