## Zeros for one dim's padding in a blocked layout.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin()}
${io.write(plan.tensor, plan.offset, "0")}
