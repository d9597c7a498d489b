// Every function of the library, called rightly and wrongly. The arguments are a tiny decoder and a tiny encoder.

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "puna.h"

#define CHECK(holds) check(holds, #holds, __LINE__)
#define FAILS(call, status, words) CHECK((call) == PUNA_STATUS_##status && strstr(puna_last_error(), words))
#define WORKS(call) CHECK((call) == PUNA_STATUS_OK)

static void check(bool holds, const char *text, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, text, puna_last_error());
    exit(1);
}

static const char *const SHORT = "{\"max_tokens\": 12, \"temperature\": 0, \"grammar\": \"root ::= [a-z]+\", \"ignore_eos\": true}";
static const char *const FIXED = "{\"max_tokens\": 40, \"grammar\": \"root ::= \\\"d\\u00e9j\\u00e0 vu\\\"\"}";
static const char *const HELLO = "[{\"role\": \"user\", \"content\": \"Hello\"}]";

typedef struct {
    PunaModel *model;
    char text[1024];
    int chunks, most_chunks;
    PunaCancel *cancel;
} Reply;

static bool collect(const char *text, const char *chunk, void *user) {
    Reply *reply = user;
    CHECK(strstr(chunk, "\"choices\"") && strlen(reply->text) + strlen(text) < sizeof reply->text);
    strcat(reply->text, text);
    puna_cancel(reply->cancel);
    return ++reply->chunks != reply->most_chunks;
}

static void *complete(void *user) {
    Reply *reply = user;
    WORKS(puna_complete(reply->model, "Once", SHORT, collect, reply, NULL, NULL));
    return NULL;
}

static void loading(const char *path) {
    PunaModel *model = (PunaModel *)1;
    FAILS(puna_load("./no such file.gguf", NULL, &model), NOT_FOUND, "no such file.gguf");
    CHECK(model == NULL);
    FAILS(puna_load(__FILE__, NULL, &model), BAD_MODEL, "calls.c");
    FAILS(puna_load(NULL, NULL, &model), INVALID_INPUT, "name is NULL");
    FAILS(puna_load("\xff", NULL, &model), INVALID_INPUT, "UTF-8");
    FAILS(puna_load(path, NULL, NULL), INVALID_INPUT, "model is NULL");
    FAILS(puna_load(path, "{", &model), INVALID_INPUT, "JSON");
    FAILS(puna_load(path, "[]", &model), INVALID_INPUT, "object");
    FAILS(puna_load(path, "{\"n_ctx\": 64}", &model), INVALID_INPUT, "n_ctx");
    FAILS(puna_load(path, "{\"threads\": -1}", &model), INVALID_INPUT, "threads");
    CHECK(puna_context(NULL) == 0 && puna_embedding_width(NULL) == 0);
    puna_model_free(NULL);
    puna_cancel_free(NULL);
    puna_free(NULL);
}

static void tokens(PunaModel *model) {
    uint32_t *tokens, unknown = UINT32_MAX;
    size_t count;
    char *text;
    WORKS(puna_tokenize(model, "caf\xc3\xa9 au lait", false, false, &tokens, &count));
    WORKS(puna_detokenize(model, tokens, count, &text));
    CHECK(strcmp(text, "caf\xc3\xa9 au lait") == 0);
    puna_free(text);
    puna_free(tokens);
    // The tiny model's tokens for "a", a zero byte and "b".
    WORKS(puna_detokenize(model, (uint32_t[]){67, 191, 68}, 3, &text));
    CHECK(strcmp(text, "a\xef\xbf\xbd" "b") == 0);
    puna_free(text);
    WORKS(puna_detokenize(model, NULL, 0, &text));
    CHECK(*text == 0);
    puna_free(text);
    FAILS(puna_detokenize(model, &unknown, 1, &text), INVALID_INPUT, "4294967295");
    FAILS(puna_detokenize(model, NULL, 1, &text), INVALID_INPUT, "tokens is NULL");
    FAILS(puna_tokenize(NULL, "a", false, false, &tokens, &count), INVALID_INPUT, "model is NULL");
    CHECK(text == NULL && tokens == NULL && count == 0);
}

static void replies(PunaModel *model) {
    char *response, long_prompt[4000] = {0};
    Reply fixed = {0};
    WORKS(puna_chat(model, HELLO, FIXED, collect, &fixed, NULL, &response));
    CHECK(strcmp(fixed.text, "d\xc3\xa9j\xc3\xa0 vu") == 0 && strstr(response, "\"content\":\"d\xc3\xa9j\xc3\xa0 vu\""));
    puna_free(response);

    Reply alone = {.model = model}, together[3];
    pthread_t threads[3];
    complete(&alone);
    WORKS(puna_complete(model, "Once", SHORT, NULL, NULL, NULL, &response));
    CHECK(strlen(alone.text) >= 12 && strstr(response, alone.text) && strstr(response, "\"completion_tokens\":12"));
    puna_free(response);
    for (int index = 0; index < 3; index++) {
        together[index] = (Reply){.model = model};
        CHECK(pthread_create(&threads[index], NULL, complete, &together[index]) == 0);
    }
    for (int index = 0; index < 3; index++) {
        CHECK(pthread_join(threads[index], NULL) == 0 && strcmp(together[index].text, alone.text) == 0);
    }

    for (size_t at = 0; at + 1 < sizeof long_prompt; at++) long_prompt[at] = "q7 "[at % 3];
    FAILS(puna_complete(model, long_prompt, NULL, NULL, NULL, NULL, &response), TOO_LONG, "128");
    CHECK(response == NULL);
    FAILS(puna_complete(model, "a", "{\"temperature\": \"hot\"}", NULL, NULL, NULL, NULL), INVALID_INPUT, "temperature");
    FAILS(puna_complete(model, "a", "{\"stream\": true}", NULL, NULL, NULL, NULL), INVALID_INPUT, "stream");
    FAILS(puna_chat(model, "\"Hello\"", NULL, NULL, NULL, NULL, NULL), INVALID_INPUT, "messages");
    FAILS(puna_chat(model, "null", NULL, NULL, NULL, NULL, NULL), INVALID_INPUT, "messages");
    FAILS(puna_chat(NULL, HELLO, NULL, NULL, NULL, NULL, NULL), INVALID_INPUT, "model is NULL");
}

static void cancelling(PunaModel *model) {
    char *response;
    Reply declined = {.most_chunks = 2};
    FAILS(puna_complete(model, "Once", SHORT, collect, &declined, NULL, &response), CANCELLED, "cancelled");
    CHECK(declined.chunks == 2 && strstr(response, declined.text));
    puna_free(response);

    Reply stopped = {.cancel = puna_cancel_new()};
    FAILS(puna_complete(model, "Once", SHORT, collect, &stopped, stopped.cancel, NULL), CANCELLED, "cancelled");
    FAILS(puna_chat(model, HELLO, SHORT, collect, &stopped, stopped.cancel, NULL), CANCELLED, "cancelled");
    CHECK(stopped.chunks == 1);
    puna_cancel_free(stopped.cancel);
}

static void embeddings(const char *path) {
    PunaModel *model;
    const char *texts[] = {"a cat", "the dog", "a cat", NULL};
    float *numbers;
    size_t count;
    WORKS(puna_load(path, "{\"threads\": 1, \"pooling\": \"mean\"}", &model));
    size_t width = puna_embedding_width(model), bytes = width * sizeof(float);
    WORKS(puna_embed(model, texts, 3, &numbers, &count));
    CHECK(width > 0 && count == 3 * width && isfinite(numbers[count - 1]));
    CHECK(memcmp(numbers, numbers + 2 * width, bytes) == 0 && memcmp(numbers, numbers + width, bytes) != 0);
    puna_free(numbers);
    FAILS(puna_embed(model, texts, 4, &numbers, &count), INVALID_INPUT, "NULL");
    FAILS(puna_complete(model, "a", NULL, NULL, NULL, NULL, NULL), INVALID_INPUT, "encoder");
    puna_model_free(model);
}

int main(int count, char **arguments) {
    PunaModel *model;
    CHECK(count == 3 && strchr(puna_version(), '.') && *puna_last_error() == 0);
    loading(arguments[1]);
    WORKS(puna_load(arguments[1], "{\"context\": 128, \"threads\": 2, \"chat_template\": \"chatml\"}", &model));
    CHECK(puna_context(model) == 128);
    tokens(model);
    replies(model);
    cancelling(model);
    puna_model_free(model);
    embeddings(arguments[2]);
    return 0;
}
