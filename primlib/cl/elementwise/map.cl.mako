<%namespace name="walk" file="/include/walk.cl.mako"/>
${walk.begin()}
${io.finish(plan.epilogue, plan.walk.coordinates, width=plan.walk.width, bounds=plan.walk.bounds)}
