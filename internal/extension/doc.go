// Package extension is what the controller and Ballast's own providers tell
// each other beyond the interfaces of package providers. It is internal so that
// it can change. A provider that uses it still works under any other controller.
package extension
