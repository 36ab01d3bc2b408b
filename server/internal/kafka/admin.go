package kafka

func adminAPIs() []api {
	return []api{
		handle(0, 7, largeRequest, (*conn).createTopics),
		handle(0, 6, largeRequest, (*conn).deleteTopics),
		handle(0, 3, largeRequest, (*conn).createPartitions),
		handle(0, 4, largeRequest, (*conn).describeConfigs),
		handle(0, 2, largeRequest, (*conn).alterConfigs),
		handle(0, 1, largeRequest, (*conn).incrementalAlterConfigs),
		handle(0, 4, largeRequest, (*conn).describeLogDirs),
		handle(0, 2, largeRequest, (*conn).deleteRecords),
	}
}
