package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificates writes into dir an authority, and a certificate for 127.0.0.1 and
// 127.0.0.2 that it has signed. It panics if it cannot.
func Certificates(dir string) (authorityFile, certFile, keyFile string) {
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		return orPanic(path, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	authority := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test authority"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		SerialNumber: big.NewInt(2), Subject: pkix.Name{CommonName: "hfcache"},
		NotBefore: authority.NotBefore, NotAfter: authority.NotAfter,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(127, 0, 0, 2)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	authorityKey, key := orPanic(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), orPanic(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	signed := orPanic(x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey))
	return write("authority.pem", "CERTIFICATE", signed),
		write("cert.pem", "CERTIFICATE", orPanic(x509.CreateCertificate(rand.Reader, leaf, orPanic(x509.ParseCertificate(signed)), key.Public(), authorityKey))),
		write("key.pem", "PRIVATE KEY", orPanic(x509.MarshalPKCS8PrivateKey(key)))
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
