## Advances the random state: the seed stays, and the step grows by 1.
<% signed = io.storage(state) %>
next_state[0] = state[0];
next_state[${next_state.at([1])}] = as_${signed}(as_u${signed}(state[${state.at([1])}]) + 1);
