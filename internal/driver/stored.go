package driver

import (
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Stored is a message within a record in JSON.
type Stored[M proto.Message] struct{ Message M }

// MarshalJSON implements json.Marshaler.
func (s Stored[M]) MarshalJSON() ([]byte, error) { return protojson.Marshal(s.Message) }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Stored[M]) UnmarshalJSON(data []byte) error {
	s.Message = s.Message.ProtoReflect().New().Interface().(M)
	return protojson.Unmarshal(data, s.Message)
}
