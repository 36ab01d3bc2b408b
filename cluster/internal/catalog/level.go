package catalog

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
)

// PutLevel returns the change that stores the cluster's feature level.
func PutLevel(level feature.Level) *stored.Change {
	return stored.Put(stored.Key(prefix, kindLevel), &stored.FeatureLevel{Level: uint32(level)})
}

// Level returns the cluster's feature level. It takes no lock, so it is cheap to call for every write.
func (c *Catalog) Level() feature.Level { return feature.FromField(c.level.Load()) }

// applyLevel writes a new feature level to the data folder's format version before it publishes the level, so that
// nothing can store a new format in a folder that is marked as older.
func (c *Catalog) applyLevel(value []byte) error {
	entry := new(stored.FeatureLevel)
	if err := proto.Unmarshal(value, entry); err != nil {
		return err
	}
	level := feature.FromField(entry.GetLevel())
	if level > feature.Latest {
		return fmt.Errorf("the cluster is at feature level %d, and this Arus knows levels up to %d; upgrade Arus", level, feature.Latest)
	}
	if err := c.raiseFormat(int(level)); err != nil {
		return err
	}
	c.view.Level = level
	c.level.Store(uint32(level))
	return nil
}
