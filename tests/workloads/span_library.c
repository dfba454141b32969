// The part of a tracing library that tells profilers of the active span.
__thread char padding[40] __attribute__((aligned(32))) = {1};
__thread void *volatile otel_thread_ctx_v1;

void activate(void *record) { otel_thread_ctx_v1 = record; }
