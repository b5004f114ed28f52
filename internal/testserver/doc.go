// Package testserver runs real Redis, MySQL or MariaDB, PostgreSQL, etcd and
// ZooKeeper servers on free loopback ports, in temporary folders, as root or
// not. On Linux they die with the process that started them.
//
// Programs call the Start functions, and Stop. Tests use a server that the whole
// test binary shares, or a private one that they are free to break:
//
//	func TestMain(m *testing.M) { testserver.Main(m) }
//
//	url := testserver.SharedRedis(t).URL()
//	dsn := testserver.SharedMySQL(t).Fresh(t).DSN()
//
//	srv := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{})
//	srv.Kill()
//	err := srv.Restart()
//
// A test whose server is not installed is skipped. These variables select
// another installation; if one names something missing, the test fails.
//
//	TIERLOCK_TEST_REDIS      redis-server or valkey-server
//	TIERLOCK_TEST_MYSQL      mariadbd or mysqld
//	TIERLOCK_TEST_POSTGRES   postgres, with initdb beside it
//	TIERLOCK_TEST_ETCD       etcd
//	TIERLOCK_TEST_ZOOKEEPER  the folder that holds ZooKeeper's jars
package testserver
