package api

import (
	"errors"
	"fmt"
	"net/url"
	"time"
)

// MaxWebhooks is how many a top-level tenant and all below it may have together.
const MaxWebhooks = 20

// WebhookTestType is the type of the message that a test sends. No event has it as its code.
const WebhookTestType = "webhook.test"

// A WebhookRequest asks for chosen events of a tenant, and of all below it, to be posted to an address.
type WebhookRequest struct {
	Name string `json:"name"`
	URL  string `json:"url" doc:"It may hold a credential, so it is sealed and never shown again."`
	EventChoice
	Cluster bool `json:"cluster,omitempty" doc:"Send the events of the nodes and of every tenant. Only an admin may ask for that, or see it."`
}

// Check returns the first fault of the request.
func (r WebhookRequest) Check() error {
	const longestURL = 2000
	if err := CheckLabel(r.Name); err != nil {
		return fmt.Errorf("the webhook's name: %w", err)
	}
	if len(r.URL) > longestURL {
		return fmt.Errorf("the address is over the limit of %d characters", longestURL)
	}
	if parsed, err := url.Parse(r.URL); err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Hostname() == "" {
		return errors.New("that is not a webhook's address; write it like https://hooks.example.com/hostler")
	}
	return r.EventChoice.Check()
}

// A Webhook is a receiver of events, and how the deliveries to it stand.
type Webhook struct {
	Name     string `json:"name"`
	Tenant   string `json:"tenant"`
	Receiver string `json:"receiver" doc:"The scheme and the host of its address."`
	EventChoice
	Cluster bool      `json:"cluster,omitempty"`
	By      string    `json:"by"`
	Created time.Time `json:"created"`
	Secret  string    `json:"secret,omitempty" doc:"It signs the messages. Only the answer that creates the webhook has it."`

	Waiting     int       `json:"waiting" doc:"How many events are still to be delivered."`
	Dropped     int       `json:"dropped,omitempty" doc:"How many were given up after a day."`
	Delivered   time.Time `json:"delivered,omitzero" doc:"When the receiver last took one."`
	Failures    int       `json:"failures,omitempty" doc:"How many tries have failed since."`
	Failed      time.Time `json:"failed,omitzero" doc:"When a try last failed."`
	LastFailure string    `json:"last_failure,omitempty"`
}

// A WebhookMessage is the body of a delivery, in the form of Standard Webhooks.
type WebhookMessage struct {
	// Type is the event's code.
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      Event     `json:"data"`
}
