package topology

// LatencyWeight is for the tests, which are outside the package because they need the vendors.
const LatencyWeight = latencyWeight
