package dbversion

import (
	"context"
	"database/sql"
	"reflect"
	"runtime"
	"sync"
	"weak"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

// A database is what the tables whose calls may share a transaction have in common.
type database struct {
	pipeline *tiered.Pipeline
	pool     *sql.DB
	store    store
	// rowLocks says that a locking read keeps writers out. SQLite's may only doom the reader.
	rowLocks bool
	// group lets calls of Apply hold a key together. The queue then orders them.
	group  *tiered.Group
	queue  queue
	models sync.Map // reflect.Type to *model, for inserts
}

// A databaseID says which tables may share a transaction. The context is part of it
// because plug-ins and drivers choose tenants and shards by it.
type databaseID struct {
	pipeline *tiered.Pipeline
	conns    gorm.ConnPool
	ctx      context.Context
}

// databases holds each database for as long as a table or a call does.
var databases = struct {
	sync.Mutex
	live map[databaseID]weak.Pointer[database]
}{live: make(map[databaseID]weak.Pointer[database])}

func databaseOf(db *gorm.DB, p *tiered.Pipeline) (*database, error) {
	dialect, err := sqldb.DialectOf(db)
	if err != nil {
		return nil, err
	}
	pool, err := sqldb.Pool(db)
	if err != nil {
		return nil, err
	}
	if db.Error != nil {
		return nil, db.Error
	}
	d := &database{pipeline: p, pool: pool, store: newSQLStore(dialect), rowLocks: dialect != sqldb.SQLite, group: tiered.NewGroup()}
	d.queue.database = d

	id := databaseID{p, db.Statement.ConnPool, db.Statement.Context}
	if !reflect.ValueOf(id).Comparable() {
		return d, nil
	}
	databases.Lock()
	defer databases.Unlock()
	if known := databases.live[id].Value(); known != nil {
		return known, nil
	}
	databases.live[id] = weak.Make(d)
	runtime.AddCleanup(d, forgetDatabase, id)
	return d, nil
}

func forgetDatabase(id databaseID) {
	databases.Lock()
	defer databases.Unlock()
	if databases.live[id].Value() == nil {
		delete(databases.live, id)
	}
}

// modelOf returns the model of a struct type that is inserted.
func (t *table) modelOf(typ reflect.Type) (*model, error) {
	if m, ok := t.models.Load(typ); ok {
		return m.(*model), nil
	}
	m, err := parseModel(t.clean, typ)
	if err != nil {
		return nil, err
	}
	known, _ := t.models.LoadOrStore(typ, m)
	return known.(*model), nil
}
