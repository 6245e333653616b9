"""Models whose dims or control flow depend on their data.

One program cannot run such a model, because a program knows all its dims before it starts. So the model runs in
*stages*. Each stage is a program, which computes as far as the next sizes or conditions. Those are read back, and each
size becomes a `Dim` of the stages that follow.

    held          The tensors that lie between stages.
    counting      Rewrites an operator such as NonZero as a padded result, its count, and a slice.
    block         A graph of the model, and the nodes that remain of it at some point of a run.
    cutting       Translates as many of those nodes as it can, and so decides where a stage ends.
    stage         Compiles that translation, and runs it.
    run           Runs a block, stage after stage.
    control_flow  If, Loop and Scan, which run their inner blocks between two stages.
    sequences     Sequences and optionals, which are lists of tensors and None.
    bits          BitCast.
    model         The entry: from a model's inputs to its outputs.
"""
