package differential

// expected has the ways in which Arus answers otherwise than Kafka, and why. docs/reference/kafka.md lists them for users.
//
// A pattern has the form "request, step | field: Kafka's value → Arus's value", in which * matches any text.
var expected = []struct {
	reason   string
	patterns []string
}{
	// What Arus lacks

	{"Arus has fewer requests, other ranges of versions, and only the features transaction.version and share.version.", []string{
		"ApiVersions, plain | ApiKeys[*]: present → absent",
		"ApiVersions, * | ApiKeys[*].MaxVersion: *",
		"ApiVersions, plain | ApiKeys[*].MinVersion: * → 0",
		"ApiVersions, plain | *Features[*]: present → absent",
		"ApiVersions, plain | SupportedFeatures[transaction.version]*",
		"ApiVersions, plain | *Features[share.version]*",
	}},
	{"If it is not set, `retention.ms` is reported as −1", []string{
		"CreateTopics, cleanup.policy=compact | *.Configs[retention.ms]: absent → present",
	}},
	{"As in Kafka, whose default is no limit", []string{
		`DescribeConfigs, all of a topic's | *[max.compaction.lag.ms].Value: "9223372036854775807" → "86400000"`,
	}},
	{"There are no fetch sessions, so a client names all its partitions each time.", []string{
		"Fetch, a new session | SessionID: positive → 0",
	}},
	{"Brokers are configured by their flags, and only share groups have configs.", []string{
		"IncrementalAlterConfigs, a broker's | *ErrorCode: NONE → INVALID_REQUEST",
		"DescribeConfigs, a group's | *[consumer.session.timeout.ms]: present → absent",
		"IncrementalAlterConfigs, a consumer group's | *ErrorCode: NONE → INVALID_CONFIG",
		"DescribeConfigs, all of a topic's | *[min.insync.replicas].Source: DYNAMIC_DEFAULT_BROKER_CONFIG → DEFAULT_CONFIG",
		"DescribeConfigs, some of a broker's | *[auto.create.topics.enable].Source: STATIC_BROKER_CONFIG → DEFAULT_CONFIG",
		"DescribeConfigs, synonyms | *.ConfigSynonyms[log.cleanup.policy]: present → absent",
		"DescribeConfigs, synonyms | *.ConfigSynonyms[cleanup.policy]: absent → present",
		"DescribeConfigs, synonyms | *.ConfigSynonyms[retention.ms again]: absent → present",
	}},
	{"Authorized operations are only those that a grant stands for.", []string{
		"*, authorized operations | Groups[g].AuthorizedOperations: [READ DELETE DESCRIBE DESCRIBE_CONFIGS ALTER_CONFIGS] → [READ DELETE DESCRIBE]",
		"*, authorized operations | *AuthorizedOperations: [CREATE ALTER DESCRIBE CLUSTER_ACTION *] → [ALTER DESCRIBE DESCRIBE_CONFIGS]",
	}},

	// Records

	{"max.message.bytes bounds each record before compression, and not the batch. It is 1 MiB by default, and at most 16 MiB.", []string{
		"Produce, a batch over the limit | *ErrorCode: MESSAGE_TOO_LARGE → NONE",
		"Fetch, after a batch over the limit | *",
		"Produce, a record over the limit until it is compressed | *ErrorCode: NONE → MESSAGE_TOO_LARGE",
		"Fetch, after a record over the limit until it is compressed | *",
		"CreateTopics, max.message.bytes=100000000 | *ErrorCode: NONE → INVALID_CONFIG",
		`DescribeConfigs, all of a topic's | *[max.message.bytes].Value: "1048588" → "1048576"`,
	}},
	{"Retention goes by the broker's time, so by default a record's time has no limit.", []string{
		"Produce, a time next week | *ErrorCode: INVALID_TIMESTAMP → NONE",
		"Fetch, after a time next week | *",
		`DescribeConfigs, all of a topic's | *[message.timestamp.after.max.ms].Value: "3600000" → "9223372036854775807"`,
	}},
	{"Every record has a time. One that was sent with none has that of its append.", []string{
		`Fetch, after no time | *RecordBatches: {0: null="a" at -1; 1: null="b" at -1} → {0: null="a" at 1*; 1: null="b" at 1*}`,
	}},
	{"The broker numbers records itself, whatever offsets a batch has.", []string{
		"Produce, a base offset | *ErrorCode: INVALID_RECORD → NONE",
		"Fetch, after a base offset | *",
		"Fetch, after a gap in the offsets | *RecordBatches: {0: *; 4: *} → {0: *; 1: *}",
	}},
	{"A client whose version of Fetch is from before zstd gets such records uncompressed.", []string{
		"Fetch, codec 4 | *RecordBatches: {3: * in codec 4} → {3: *0}",
	}},
	{"A batch that is refused may never reach its partition, so the answer has no start offset.", []string{
		"Produce, * | *LogStartOffset: 0 → -1",
	}},
	{"Only a topic with LogAppendTime gives an append time. Kafka gives the producer's time for a repeated batch.", []string{
		"Produce, a repeat of its * batch | *LogAppendTime: positive → -1",
	}},
	{"Any broker serves committed records, whatever leader the client knows of.", []string{
		"*, a future leader epoch | *ErrorCode: UNKNOWN_LEADER_EPOCH → NONE",
	}},
	{"A partition that a request names twice is refused, which bounds the response.", []string{
		"Fetch, a partition twice | * again]: absent → present with INVALID_REQUEST",
		"ListOffsets, a partition twice | * again]: absent → present with INVALID_REQUEST",
	}},

	// Topics

	{"The controller places and balances replicas, so an assignment would not last.", []string{
		"CreateTopics, assigned replicas | *ErrorCode: NONE → INVALID_REPLICA_ASSIGNMENT",
		"CreateTopics, assigned replicas and a count | *ErrorCode: INVALID_REQUEST → INVALID_REPLICA_ASSIGNMENT",
		"CreatePartitions, assigned replicas | *ErrorCode: NONE → INVALID_REPLICA_ASSIGNMENT",
	}},
	{"A key that moved would keep its old value in its old partition of a compacted topic.", []string{
		"CreatePartitions, a compacted topic | *ErrorCode: NONE → INVALID_PARTITIONS",
	}},
	{"Names collide by case, since a file system may ignore it, and not by . and _.", []string{
		"CreateTopics, a name that differs in case | *ErrorCode: NONE → TOPIC_ALREADY_EXISTS",
		"CreateTopics, a name that differs in . and _ | *ErrorCode: INVALID_TOPIC_EXCEPTION → NONE",
	}},
	{"Dead-letter and retry topics belong to their groups.", []string{
		"CreateTopics, a name under _dlq. | *ErrorCode: NONE → INVALID_TOPIC_EXCEPTION",
	}},
	{"Raft elects only a replica that has every committed record.", []string{
		"CreateTopics, unclean.leader.election.enable=true | *ErrorCode: NONE → INVALID_CONFIG",
	}},
	{"Metadata finds a topic by its id in every version that has the field. Kafka refuses to in versions 10 and 11.", []string{
		"Metadata, a topic's id | Topics[id1]: present with INVALID_REQUEST → absent",
		"Metadata, a topic's id | Topics[t]: absent → present",
		"Metadata, an unknown id | *ErrorCode: INVALID_REQUEST → UNKNOWN_TOPIC_ID",
		"Metadata, * id | Brokers[1]: absent → present",
		"Metadata, * id | ClusterID: null → id1",
		"Metadata, * id | ControllerID: -1 → 1",
	}},
	{"A topic that is only validated has no id. Kafka makes one up.", []string{
		`CreateTopics, * | Topics[other].TopicID: id* → ""`,
	}},
	{"A log also holds Raft's own entries, and brokers do not report the size of their disks.", []string{
		"DescribeLogDirs, some partitions | *Partitions[1].Size: 0 → positive",
		"DescribeLogDirs, * | Dirs[].TotalBytes: positive → -1",
	}},

	// Groups

	{"A group's members all use one protocol at a time.", []string{
		"ConsumerGroupHeartbeat, a group with a classic member | ErrorCode: NONE → INCONSISTENT_GROUP_PROTOCOL",
		"JoinGroup, a group with a consumer | ErrorCode: * → INCONSISTENT_GROUP_PROTOCOL",
	}},
	{"A member learns of a new assignment only from a heartbeat, so they come more often.", []string{
		"*GroupHeartbeat, * | HeartbeatIntervalMillis: 5000 → 1000",
	}},
	{"A group with no members and no offsets is dropped, and with this error a member that was cut off joins again.", []string{
		"*GroupHeartbeat, *a missing group | ErrorCode: GROUP_ID_NOT_FOUND → UNKNOWN_MEMBER_ID",
	}},
	{"A group needs a name, since that is part of its dead-letter topic's.", []string{
		"OffsetCommit, an empty group id | *ErrorCode: NONE → INVALID_GROUP_ID",
		"ConsumerGroupHeartbeat, an empty group id | ErrorCode: INVALID_REQUEST → INVALID_GROUP_ID",
	}},

	// Share groups

	{"By default a queue skips no record that is waiting, and delivers none that may be aborted.", []string{
		`DescribeConfigs, a new share group's | *[share.auto.offset.reset].Value: "latest" → "earliest"`,
		`DescribeConfigs, a new share group's | *[share.isolation.level].Value: "read_uncommitted" → "read_committed"`,
	}},
	{"A response has only the acquired records.", []string{
		`ShareFetch, a released record | *Records: {0: *; 4: *} → {1: null="b" at 1*0}`,
		`ShareFetch, a record that a closed session held | *Records: {0: *; 4: *} → {4: null="e" at 1*0}`,
		"ShareFetch, from the altered offset | *Records: {0: *; 2: *} → {1: *; 2: *}",
	}},
	{"A record that a closed session gives back uses no attempt.", []string{
		"ShareFetch, a record that a closed session held | *DeliveryCount: 2 → 1",
	}},
	{"Any broker serves any partition, so a share response names no leader.", []string{
		"Share*, * | *CurrentLeader.LeaderID: 0 → -1",
		"Share*, * | *CurrentLeader.LeaderEpoch: an epoch → -1",
	}},
	{"A session acknowledges only what it holds. Kafka ignores the offsets before the group's start.", []string{
		"ShareAcknowledge, a settled record | *ErrorCode: NONE → INVALID_RECORD_STATE",
	}},
	{"Every member is assigned every partition.", []string{
		`ShareGroupDescribe, * | *Assignor: "simple" → "arus"`,
	}},
	{"A member of the wrong kind is told the cause.", []string{
		"ConsumerGroupHeartbeat, a consumer in a share group | ErrorCode: GROUP_ID_NOT_FOUND → INCONSISTENT_GROUP_PROTOCOL",
		"ShareGroupHeartbeat, a group of consumers | ErrorCode: GROUP_ID_NOT_FOUND → INCONSISTENT_GROUP_PROTOCOL",
	}},
	{"Changing a share group's offset is a seek, which stays within the log.", []string{
		"AlterShareGroupOffsets, past the end | *ErrorCode: NONE → OFFSET_OUT_OF_RANGE",
	}},

	// Transactions

	{"Kafka Streams cannot recover from INVALID_TXN_STATE, which Kafka gave until KAFKA-20785.", []string{
		"EndTxn, a commit after a timeout | ErrorCode: INVALID_TXN_STATE → PRODUCER_FENCED",
	}},

	// SASL and errors

	{"Both mechanisms are always offered. The test's Kafka has only PLAIN.", []string{
		"SASLHandshake, * | SupportedMechanisms: [PLAIN] → [OAUTHBEARER PLAIN]",
	}},
	{"The one port serves clients with credentials and clients without.", []string{
		"SASLHandshake, on a port that needs no credentials | ErrorCode: ILLEGAL_SASL_STATE → NONE",
	}},
	{"Arus names the cause, where Kafka gives a general error or closes the connection.", []string{
		"*, an illegal name | *ErrorCode: UNKNOWN_TOPIC_OR_PARTITION → INVALID_TOPIC_EXCEPTION",
		"Produce, an unknown codec | *ErrorCode: UNKNOWN_SERVER_ERROR → INVALID_RECORD",
		"Produce, bad gzip | *ErrorCode: UNKNOWN_SERVER_ERROR → INVALID_RECORD",
		"Produce, an old magic number | *ErrorCode: INVALID_RECORD → UNSUPPORTED_FOR_MESSAGE_FORMAT",
		"Produce, a version that has message sets | closed → present with UNSUPPORTED_FOR_MESSAGE_FORMAT",
		"IncrementalAlterConfigs, an unknown operation | *ErrorCode: UNKNOWN_SERVER_ERROR → INVALID_REQUEST",
		"SASLAuthenticate, with no handshake | closed → present with ILLEGAL_SASL_STATE",
	}},
}
