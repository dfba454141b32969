// Sends packets to itself over loopback for two seconds of CPU time, and reads none.
#include "spin.h"
#include <arpa/inet.h>

int main(void) {
    struct sockaddr_in own = {AF_INET, htons(9000), {htonl(INADDR_LOOPBACK)}, {0}};
    int own_socket = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(own_socket, (void *)&own, sizeof own)) return 1;
    FOR_MILLISECONDS(2000) sendto(own_socket, "", 1, 0, (void *)&own, sizeof own);
}
