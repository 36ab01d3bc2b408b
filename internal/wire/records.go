package wire

import (
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

// ToMessage returns a record as a message, which shares its bytes.
func ToMessage(r batch.Record) *arusv1.Record {
	m := &arusv1.Record{Key: r.Key, Value: r.Value, Route: r.Route, ProducerTimeMs: producerTime(r)}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, &arusv1.Header{Name: h.Name, Value: h.Value, NullValue: h.Value == nil})
	}
	return m
}

// FromMessage returns the record that m stands for, which shares its bytes.
func FromMessage(m *arusv1.Record) batch.Record {
	if m == nil {
		return batch.Record{}
	}
	r := batch.Record{Key: m.Key, Value: m.Value, Route: m.Route, ProducerTime: m.GetProducerTimeMs(), HasProducerTime: m.ProducerTimeMs != nil}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, batch.NewRecordHeader(h.GetName(), h.GetValue(), h.GetNullValue()))
	}
	return r
}

func producerTime(r batch.Record) *int64 {
	if !r.HasProducerTime {
		return nil
	}
	return new(r.ProducerTime)
}

// ToText returns a stored record with text wherever its bytes are UTF-8.
func ToText(r batch.Record, offset, appendTimeMs int64) *arusv1.TextRecord {
	m := &arusv1.TextRecord{
		Route:          r.Route,
		ProducerTimeMs: producerTime(r),
		Offset:         offset,
		AppendTime:     timestamppb.New(time.UnixMilli(appendTimeMs)),
	}
	if !utf8.Valid(r.Key) {
		m.KeyForm = &arusv1.TextRecord_KeyBase64{KeyBase64: r.Key}
	} else if r.Key != nil {
		m.KeyForm = &arusv1.TextRecord_Key{Key: string(r.Key)}
	}
	if !utf8.Valid(r.Value) {
		m.ValueForm = &arusv1.TextRecord_ValueBase64{ValueBase64: r.Value}
	} else if r.Value != nil {
		m.ValueForm = &arusv1.TextRecord_Value{Value: string(r.Value)}
	}
	for _, h := range r.Headers {
		header := &arusv1.TextHeader{Name: h.Name, ValueForm: &arusv1.TextHeader_ValueBase64{ValueBase64: h.Value}}
		if utf8.Valid(h.Value) {
			header.ValueForm = &arusv1.TextHeader_Value{Value: string(h.Value)}
		}
		if h.Value == nil {
			header.NullValue = new(true)
		}
		m.Headers = append(m.Headers, header)
	}
	return m
}

// FromText returns the record that m stands for.
func FromText(m *arusv1.TextRecord) batch.Record {
	r := batch.Record{Route: m.GetRoute(), ProducerTime: m.GetProducerTimeMs(), HasProducerTime: m.ProducerTimeMs != nil}
	// A key or a value is given as text or as bytes, so at most one of the two appended parts is not empty.
	if m.GetKeyForm() != nil {
		r.Key = append([]byte(m.GetKey()), m.GetKeyBase64()...)
	}
	if m.GetValueForm() != nil {
		r.Value = append([]byte(m.GetValue()), m.GetValueBase64()...)
	}
	for _, h := range m.GetHeaders() {
		value := append([]byte(h.GetValue()), h.GetValueBase64()...)
		r.Headers = append(r.Headers, batch.NewRecordHeader(h.GetName(), value, h.GetNullValue()))
	}
	return r
}
