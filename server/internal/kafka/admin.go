package kafka

func adminAPIs() []api {
	return []api{
		handle(1, 7, largeRequest, (*conn).listOffsets),
	}
}
