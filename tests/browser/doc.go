// Package browser tests the status page in headless Chromium. `make browser` runs
// it, with the Chromium that $CHROMIUM names or that is on the PATH.
package browser
