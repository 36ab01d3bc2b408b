package kafka

func groupAPIs() []api { return nil }
