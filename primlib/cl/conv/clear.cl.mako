<%namespace name="walk" file="/include/walk.cl.mako"/>
${walk.begin()}
${io.store(diff_src, diff_src.at(plan.coordinates), f"({io.vector('float', plan.width)})(0.0f)", plan.width, plan.bounds)}
