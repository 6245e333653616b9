## Zeros for one dim's padding in a blocked layout.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
${walk.begin()}
% for offset, width in plan.vectors:
${io.write(plan.tensor, offset, f"({io.storage(plan.tensor, width)})(0)", width)}
% endfor
