## The elements of a strided backward pass that no tap reaches. Their sums are 0, and the epilogue still applies.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin()}
if (${" && ".join(f"({' || '.join(f'{rest} == {own}' for own in reached)})" for rest, reached in plan.residues)}) return;
${io.finish(plan.epilogue, plan.walk.coordinates, f"({io.real(plan.walk.width)})(0)", plan.walk.width, plan.walk.bounds)}
