package partitions

// WithJournalFiles returns o with journal files of that size, so that a test fills them soon.
func (o Options) WithJournalFiles(size int64) Options {
	o.journalFileSize = func(int) int64 { return size }
	return o
}
