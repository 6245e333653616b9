## The caller's body for the positions of `vector` along an axis of `size`: once if all of them exist, once if some do.
<%def name="positions(size, width)">
  <% whole, rest = divmod(size, width) %>
  % if whole:
  if (vector < ${whole}) {
    ${caller.body(position=var("vector", whole) * width + lanes(width), bounds=[])}
  }
  % endif
  % if rest:
  if (vector == ${whole}) {
    ${caller.body(position=lanes(width) + whole * width, bounds=[Bound(lanes(width), rest)])}
  }
  % endif
</%def>
