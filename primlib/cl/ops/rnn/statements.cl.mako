## Prints the `Statements` of statements.py.

## The statements for `width` channels, whose numbers are `position`.
## Reads: the variables in their places. Defines: the variable of each statement.
<%def name="run(statements, position, width)">
  % for statement in statements.listed:
    % if statement.place:
  ${access(statement, statement.place.substitute(channel=position), width)}
    % elif statement.kind == "number":
  const ${io.real(width)} ${statement.name} = ${io.number(statement.integer, width)};
    % else:
  const ${io.real(width)} ${statement.name} = ${value(statement, width)};
    % endif
  % endfor
</%def>

## A load, a total or a store.
## Reads: the variables in the place. Defines: the statement's variable.
<%def name="access(statement, place, width)">
  % if statement.kind == "store":
  ${io.store(place.tensor, place.offset, value(statement, width), width)}
  % elif statement.kind == "load":
  const ${io.real(width)} ${statement.name} = ${io.load(place.tensor, place.offset, width)};
  % else:
  ${io.real(width)} ${statement.name} = 0;
  for (index_t term = 0; term < ${statement.integer}; ++term)
  ${statement.name} += ${io.load(place.tensor, place.offset, width)};
  % endif
</%def>

## The value of a statement's formula.
## Reads: the formula's variables.
<%def name="value(statement, width)" filter="trim" buffered="True">
  <%
    formula = statement.formula
    names = formula.variables()
  %>
  % if formula.op == "variable":
  ${formula.text}
  % elif formula.op == "constant":
  (${io.real(width)})(${io.literal(formula.number)})
  % else:
  ${io.apply("compute_" + statement.name, formula, width, **dict(zip(names, names)))}
  % endif
</%def>
