## Advances the random state: the seed stays, and the step grows by 1.
next_state[0] = state[0];
next_state[${next_state.at([1])}] = as_int(as_uint(state[${state.at([1])}]) + 1);
