package order

// SkipToLastGenerations ages a new buffer's tracker, so that it has at most three generations left.
func (b *Buffer) SkipToLastGenerations() {
	b.stamp = max(b.stamp, lastGeneration-3)
	b.state.Store(uint64(b.stamp) << generationShift)
}
