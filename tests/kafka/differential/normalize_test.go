package differential

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fields is a struct or a list of structs from a response. Each value is a string or more fields.
type fields map[string]any

// A normalizer puts responses in the form that is compared. It leaves out the texts of messages and the order of lists, and
// gives ids, addresses and times in general terms.
type normalizer struct {
	prefix string
	// aliases number the ids of one kind in the order that they appear. So an id must be the same where Kafka's is.
	aliases map[string]map[any]string
}

func newNormalizer(prefix string) normalizer {
	return normalizer{prefix: prefix, aliases: map[string]map[any]string{}}
}

func (n normalizer) response(res kmsg.Response) any { return n.value("", reflect.ValueOf(res)) }

// ignoredFields have text for people, or are kmsg's own, or are what describeRecords reads.
var ignoredFields = []string{
	"ErrorMessage", "Documentation", "Version", "UnknownTags", "RecordBatches", "AbortedTransactions",
	"AcknowledgeErrorMessage", "Records",
}

// keyFields tell the elements of a list apart. An element goes by the first of them that it has a value for.
var keyFields = []string{"TransactionalID", "Group", "GroupID", "Topic", "ResourceName", "Name", "Key", "ApiKey", "Partition", "MemberID", "InstanceID", "TopicID", "NodeID"}

// value returns the form of a field of this name.
func (n normalizer) value(name string, v reflect.Value) any {
	switch {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return "null"
	case v.Kind() == reflect.Pointer:
		return n.value(name, v.Elem())
	case v.Kind() == reflect.Struct:
		all := fields{}
		for field, value := range v.Fields() {
			if !slices.Contains(ignoredFields, field.Name) {
				all[field.Name] = n.value(field.Name, value)
			}
		}
		if partition, ok := reflect.TypeAssert[kmsg.FetchResponseTopicPartition](v); ok {
			all["RecordBatches"] = describeRecords(partition)
		}
		if partition, ok := reflect.TypeAssert[kmsg.ShareFetchResponseTopicPartition](v); ok {
			all["Records"] = describeRecords(kmsg.FetchResponseTopicPartition{RecordBatches: partition.Records})
		}
		return all
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		return n.list(v)
	}
	return strings.ReplaceAll(n.scalar(name, v), n.prefix, "")
}

func (n normalizer) list(v reflect.Value) fields {
	all := fields{}
	for _, element := range v.Seq2() {
		form := n.value("", element).(fields)
		var key string
		for _, name := range keyFields {
			if value, ok := form[name].(string); ok && value != "null" && value != `""` {
				key = strings.Trim(value, `"`)
				break
			}
		}
		for all["["+key+"]"] != nil { // A response may repeat an element.
			key += " again"
		}
		all["["+key+"]"] = form
	}
	return all
}

func (n normalizer) scalar(name string, v reflect.Value) string {
	switch name {
	case "ErrorCode", "ConfigErrorCode", "AcknowledgeErrorCode":
		// Kafka chooses between these two by the request's version, but not always while other versions are sent at once.
		return strings.ReplaceAll(errorName(int16(v.Int())), "TRANSACTION_ABORTABLE", "INVALID_TXN_STATE")
	case "ApiKey":
		return kmsg.NameForKey(int16(v.Int()))
	case "AuthorizedOperations", "ClusterAuthorizedOperations":
		return describeOperations(int32(v.Int()))
	case "TopicID", "ProducerID", "ClusterID", "MemberID":
		return n.alias(name, v)
	case "LeaderID":
		if v.Kind() == reflect.String {
			return n.alias("MemberID", v)
		}
	case "Host", "Dir":
		if !v.IsZero() {
			return "an address"
		}
	case "LeaderEpoch": // Kafka's start at 0, and Raft's terms do not.
		if v.Int() >= 0 {
			return "an epoch"
		}
	case "Port", "LogAppendTime", "SessionID", "MemberEpoch", "Epoch", "GroupEpoch", "AssignmentEpoch", "FinalizedFeaturesEpoch", "Size", "TotalBytes", "UsableBytes":
		if v.Int() > 0 {
			return "positive"
		}
	}
	switch value := v.Interface().(type) {
	case string, []byte:
		return fmt.Sprintf("%q", value)
	case []int32:
		return fmt.Sprint(slices.Sorted(slices.Values(value)))
	case []string:
		return fmt.Sprint(slices.Sorted(slices.Values(value)))
	}
	return fmt.Sprint(v.Interface())
}

// alias returns the name that stands for an id, unless the value means that there is none.
func (n normalizer) alias(kind string, v reflect.Value) string {
	switch {
	case v.CanInt() && v.Int() < 0:
		return fmt.Sprint(v.Int())
	case !v.CanInt() && v.IsZero():
		return `""`
	case v.Kind() == reflect.String && strings.HasPrefix(v.String(), n.prefix): // The script chose it.
		return v.String()
	}
	if n.aliases[kind] == nil {
		n.aliases[kind] = map[any]string{}
	}
	known := n.aliases[kind]
	if known[v.Interface()] == "" {
		known[v.Interface()] = fmt.Sprint("id", len(known)+1)
	}
	return known[v.Interface()]
}

func errorName(code int16) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(code).Message
}

func describeOperations(bits int32) string {
	if bits < 0 {
		return "not asked for"
	}
	var names []string
	for operation := range kmsg.ACLOperation(31) {
		if bits&(1<<operation) != 0 {
			names = append(names, operation.String())
		}
	}
	return fmt.Sprint(names)
}

// describeRecords gives all that a consumer can see of a partition's batches, but for ids and the broker's times.
func describeRecords(fetch kmsg.FetchResponseTopicPartition) string {
	partition := kmsg.FetchResponseTopicPartition{RecordBatches: fetch.RecordBatches, AbortedTransactions: fetch.AbortedTransactions}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadCommitted()}
	fetched, _ := kgo.ProcessFetchPartition(options, &partition, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		return fetched.Err.Error()
	}
	var records []string
	for _, r := range fetched.Records {
		if r.Attrs.IsControl() {
			records = append(records, fmt.Sprintf("%d: the marker %x", r.Offset, r.Key))
			continue
		}
		text := fmt.Sprintf("%d: %s=%s", r.Offset, describeBytes(r.Key), describeBytes(r.Value))
		for _, header := range r.Headers {
			text += fmt.Sprintf(" %q:%s", header.Key, describeBytes(header.Value))
		}
		if r.Attrs.TimestampType() == 0 {
			text += fmt.Sprint(" at ", r.Timestamp.UnixMilli())
		} else {
			text += " at its append"
		}
		if codec := r.Attrs.CompressionType(); codec != 0 {
			text += fmt.Sprint(" in codec ", codec)
		}
		if r.ProducerID >= 0 {
			text += fmt.Sprint(" from epoch ", r.ProducerEpoch)
		}
		if r.Attrs.IsTransactional() {
			text += " in a transaction"
		}
		records = append(records, text)
	}
	return "{" + strings.Join(records, "; ") + "}"
}

func describeBytes(b []byte) string {
	if b == nil {
		return "null"
	}
	return fmt.Sprintf("%.20q", b)
}

// differences returns a line for each field in which two answers differ, as "path: Kafka's → Arus's". Where error codes
// differ, it leaves out the fields beside them.
func differences(path string, kafka, arus any) (lines []string) {
	inKafka, kafkaHasFields := kafka.(fields)
	inArus, arusHasFields := arus.(fields)
	if !kafkaHasFields || !arusHasFields {
		if reflect.DeepEqual(kafka, arus) {
			return nil
		}
		return []string{strings.TrimLeft(fmt.Sprintf("%s: %s → %s", path, summary(kafka), summary(arus)), ".: ")}
	}
	if inKafka["ErrorCode"] != inArus["ErrorCode"] {
		return differences(path+".ErrorCode", inKafka["ErrorCode"], inArus["ErrorCode"])
	}
	both := maps.Clone(inKafka)
	maps.Copy(both, inArus)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		step := name
		if !strings.HasPrefix(name, "[") {
			step = "." + name
		}
		lines = append(lines, differences(path+step, inKafka[name], inArus[name])...)
	}
	return lines
}

// summary describes a value in a few words. Of a struct it gives the error codes, at any depth.
func summary(value any) string {
	switch value := value.(type) {
	case nil:
		return "absent"
	case fields:
		return strings.Join(append([]string{"present"}, errorsIn(value)...), " with ")
	}
	return value.(string)
}

func errorsIn(all fields) (names []string) {
	for name, value := range all {
		if inner, ok := value.(fields); ok {
			names = append(names, errorsIn(inner)...)
		} else if name == "ErrorCode" && value != "NONE" {
			names = append(names, value.(string))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
