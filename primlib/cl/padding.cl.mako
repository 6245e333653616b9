<%namespace name="walk" file="/include/walk.cl.mako"/>
${walk.begin()}
${io.write(*plan, "0")}
