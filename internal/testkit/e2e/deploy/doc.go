// Package deploy tests everything under deploy/ (build tag deploy). It lints
// the files and runs their own command lines against the binary and the fake
// Hub. Without -short it also builds the image and the release archives and
// asks a real kube-apiserver about every manifest.
package deploy
