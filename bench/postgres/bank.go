package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// thinkTime is what the application spends in the middle of a transaction, as on a call to another service.
// It leaves the database idle when there are too few connections, and makes conflicts likely when there are too many.
const thinkTime = 2 * time.Millisecond

// A workload is a way to keep concurrent transfers correct.
type workload struct {
	isolation pgx.TxIsoLevel
	read      string
}

var workloads = map[string]workload{
	"locks":        {pgx.ReadCommitted, "SELECT balance FROM accounts WHERE id = $1 FOR UPDATE"},
	"serializable": {pgx.Serializable, "SELECT balance FROM accounts WHERE id = $1"},
}

// A bank moves money among a few accounts, each of which starts at 0.
type bank struct {
	workload
	accounts  int
	db        *pgxpool.Pool
	committed atomic.Int64
}

// openBank makes the accounts and opens every connection, so that no trial pays for that.
func openBank(ctx context.Context, url string, w workload, accounts, connections int) (*bank, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	const forever = 365 * 24 * time.Hour
	config.MaxConns = int32(connections)
	config.MaxConnIdleTime, config.MaxConnLifetime = forever, forever
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	b := &bank{workload: w, accounts: accounts, db: db}
	_, err = db.Exec(ctx, fmt.Sprintf(`
		CREATE TABLE accounts (id int PRIMARY KEY, balance bigint DEFAULT 0, entries bigint DEFAULT 0) WITH (fillfactor = 10);
		INSERT INTO accounts SELECT generate_series(0, %d)`, accounts-1))
	if err == nil {
		err = b.warm(ctx, connections)
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return b, nil
}

// warm prepares the statements on each connection. It holds them all, so that each one it gets is new.
func (b *bank) warm(ctx context.Context, connections int) error {
	for range connections {
		conn, err := b.db.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
		if err := b.transferOn(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}

// transfer runs one transaction. Once begun it runs to its end, since pgx closes a connection whose
// context ends, and a later transfer would pay for the new one.
func (b *bank) transfer(ctx context.Context) error {
	conn, err := b.db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	return b.transferOn(context.WithoutCancel(ctx), conn)
}

func (b *bank) transferOn(ctx context.Context, conn *pgxpool.Conn) error {
	from := rand.N(b.accounts)
	to := (from + 1 + rand.N(b.accounts-1)) % b.accounts
	ids := [2]int{min(from, to), max(from, to)} // Taking rows in one order rules out deadlock.
	amount := 1 + rand.N(100)
	change := map[int]int{from: -amount, to: amount}

	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: b.isolation}, func(tx pgx.Tx) error {
		var balances [2]int
		for i, id := range ids {
			if err := tx.QueryRow(ctx, b.read, id).Scan(&balances[i]); err != nil {
				return err
			}
		}
		time.Sleep(thinkTime)
		for i, id := range ids {
			const write = "UPDATE accounts SET balance = $2, entries = entries + 1 WHERE id = $1"
			if _, err := tx.Exec(ctx, write, id, balances[i]+change[id]); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		b.committed.Add(1)
	}
	return err
}

// isConflict reports whether a transaction failed because of others that ran beside it.
func isConflict(err error) bool {
	const serializationFailure, outOfRoomForConflicts = "40001", "53200"
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == serializationFailure || failure.Code == outOfRoomForConflicts)
}

// vacuum removes dead rows, so that a trial does not pay for the one before it.
func (b *bank) vacuum(ctx context.Context) error {
	_, err := b.db.Exec(ctx, "VACUUM (INDEX_CLEANUP ON) accounts")
	return err
}

// audit checks that no money was made or lost, and that the accounts show each committed transfer and no other.
func (b *bank) audit(ctx context.Context) error {
	var balance, entries int64
	if err := b.db.QueryRow(ctx, "SELECT sum(balance), sum(entries) FROM accounts").Scan(&balance, &entries); err != nil {
		return err
	}
	if want := 2 * b.committed.Load(); balance != 0 || entries != want {
		return fmt.Errorf("the accounts hold %d in %d entries, want 0 in %d", balance, entries, want)
	}
	return nil
}
