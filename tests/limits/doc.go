// Package limits tries each default limit on size and number past its edge.
//
// Each test runs again in a child process, which is the host: the kernel caps
// its memory, and its peak is checked. Its servers are processes of their own.
// Run with -v to see each peak, and the time to each refusal. The tests need
// Linux, and run one at a time.
package limits
