"""The means to check a result: input values, the reference's outputs, and a comparison with tolerances."""
