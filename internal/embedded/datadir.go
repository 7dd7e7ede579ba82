package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"example.com/payonce/internal/folder"
)

// claimDir readies a broker's folder, and keeps other brokers out of it.
func claimDir(dir string) (release func(), err error) {
	if release, err = folder.Claim(dir, "broker"); err != nil {
		return nil, err
	}
	if err := dropStaleSnapshots(dir); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// dropStaleSnapshots makes kfake replay its logs after a crash, which aborts
// every open transaction.
//
// A clean stop saves a snapshot of each partition, and the open transactions in
// a file that the next start consumes. If that run is killed, the snapshot is
// loaded alone: it holds read_committed readers at a transaction that nothing
// will end, and the next write shows that transaction's records as committed.
func dropStaleSnapshots(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, "session_state.json")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	snapshots, err := fs.Glob(os.DirFS(dir), "partitions/*/snapshot.json")
	for _, snapshot := range snapshots {
		err = errors.Join(err, os.Remove(filepath.Join(dir, snapshot)))
	}
	return err
}
