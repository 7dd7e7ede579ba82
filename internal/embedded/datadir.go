package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// claimDir readies a broker's folder, and keeps other brokers out of it until
// releaseDir or the death of the process.
func claimDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "broker.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = lock(file); err == nil {
		err = dropStaleSnapshots(dir)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func releaseDir(claim *os.File) {
	if claim != nil {
		unlock(claim)
		_ = claim.Close()
	}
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
