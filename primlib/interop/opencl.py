"""Use primlib with your own pyopencl contexts, queues, buffers, arrays and events."""

from primlib.cl.driver.sharing import array, engine, marker, memory, queue, stream, wait_for

__all__ = ["array", "engine", "marker", "memory", "queue", "stream", "wait_for"]
